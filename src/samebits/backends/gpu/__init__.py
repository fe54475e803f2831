"""The GPU backend: PyTorch holds memory and graphs, and Triton holds the kernels."""
