"""Feature extractors and cost models, one per file."""
