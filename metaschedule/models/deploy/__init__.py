"""From records to what users run: kernels, dispatch among them, whole graphs and exports."""
