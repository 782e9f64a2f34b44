"""Import modules from PyTorch, and the back end for `torch.compile`."""
