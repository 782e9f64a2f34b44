"""Loading, calling, dispatching and exporting kernels."""
