"""What the benchmarks against other libraries share. Nothing here is run directly."""
