"""Puts poolgpu in place of torch's and torchvision's pooling: `convert` and `override`."""
