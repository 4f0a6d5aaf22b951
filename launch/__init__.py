"""The command line, settings, and the wiring and starting of runs."""
