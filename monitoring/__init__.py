"""What a run tells the outside: its journal, its progress and its Prometheus metrics."""
