"""The part of a plan that is particular to GPUs."""
