"""Turns Python functions into the source of Triton kernels. It knows nothing of pooling."""
