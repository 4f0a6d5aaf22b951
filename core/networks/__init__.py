"""Backbones and the layers that methods build on."""
