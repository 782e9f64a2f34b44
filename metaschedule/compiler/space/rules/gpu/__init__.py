"""The rules for GPUs. The default space tiles whole groups of axes, and the wide one each axis."""
