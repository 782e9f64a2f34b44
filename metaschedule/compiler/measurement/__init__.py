"""The builder and the runner of our own kernels, and the check of their results."""
