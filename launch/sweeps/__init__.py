"""Sweeps: the file, the points to try, which run comes next, and which point wins."""
