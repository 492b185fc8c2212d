"""torch's own pooling functions, saved at import, since `override` may replace them later."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F

TORCH_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: function for name, function in vars(F).items() if "pool" in name and name[0] != "_"
}
