"""Results for people: a table in several formats, and one self-contained page."""
