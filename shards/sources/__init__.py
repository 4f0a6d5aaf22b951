"""The forms in which users bring their images."""
