"""Our results beside those of other implementations."""
