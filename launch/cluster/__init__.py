"""Everything that runs on Ray: a private one on this machine, or a user's cluster."""
