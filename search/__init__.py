"""Search strategies and task schedulers, one per file."""
