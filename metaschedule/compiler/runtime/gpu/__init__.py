"""Calling and timing kernels on a GPU."""
