"""Benchmarking of strategies and cost models."""
