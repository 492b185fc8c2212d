"""Finds torchvision's RoI pooling if the user has imported it. poolgpu never imports it."""

import sys
from typing import Any

FUNCTIONS = ("roi_align", "roi_pool")
MODULES = {"RoIAlign": "roi_align", "RoIPool": "roi_pool"}
"""Each module's name, with that of its function and its file."""

_found: dict[str, Any] = {}


def find(name: str) -> Any:
    """torchvision's own function or module class, even under `override`, or None."""
    if _found.get(name) is None:
        module = sys.modules.get(f"torchvision.ops.{MODULES.get(name, name)}")
        _found[name] = getattr(module, name, None)
    return _found[name]
