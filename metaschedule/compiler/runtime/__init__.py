"""Loading and calling kernels, and the thread pool."""
