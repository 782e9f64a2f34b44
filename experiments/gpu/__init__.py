"""Checks of the CUDA target, and what `experiments/cuda.py` is made of."""
