"""Error laws and kernels."""
