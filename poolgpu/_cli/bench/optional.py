"""Imports of the peers that need not be installed."""

import importlib
from typing import Any


def imported(module: str, package: str | None = None) -> Any:
    """An optional peer's module. If it is absent, the error says what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = package or module.partition(".")[0].replace("_", "-")
        raise ImportError(f"not installed (pip install {package})") from error
