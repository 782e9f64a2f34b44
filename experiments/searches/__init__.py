"""Searches beside each other and beside other tuners."""
