"""The numbers that `limits.py` enforces.

They stand apart because TorchScript reads a constant only as an attribute of another module.
"""

MAX_RANK = 16
MAX_AXES = 8
# A size must be less than each of these.
AXIS_LIMIT = 2**30
STRIDE_LIMIT = 2**31
CELL_LIMIT = 2**31
KERNEL_LIMIT = 2**62
OUTPUT_LIMIT = 2**36
# These bound the cells that a call goes through beyond a few times its input and its output.
PADDING_LIMIT = 2**22
STRETCH_LIMIT = 2**25
BLUR_KERNEL_LIMIT = 2**14
BLUR_PRODUCTS_LIMIT = 2**29
FEW_WINDOWS = 4096
"""Up to so many windows along some axes are never refused for outnumbering their cells."""
