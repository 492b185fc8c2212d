"""numpy arrays under strict export, which would keep an array's shape and lose its values."""

import numpy as np
import torch

from poolgpu._ops.geometry.footprint import as_text


@torch.compiler.assume_constant_result
def footprint_text(footprint: np.ndarray) -> str | None:
    return as_text(footprint)
