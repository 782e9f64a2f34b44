"""NVIDIA GPUs: what they are, and the driver that reaches them."""
