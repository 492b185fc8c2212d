"""Each public function that torch can express, as torch's own ops."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F

# Taken now, since `override` replaces them later.
TORCH_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: function for name, function in vars(F).items() if "pool" in name and name[0] != "_"
}
TWINS = dict(TORCH_FUNCTIONS)
