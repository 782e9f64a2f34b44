"""Whole models: graphs, their importers, and the way from records to kernels."""
