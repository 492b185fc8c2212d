"""Keeps old pickles loading. They name private modules that have since moved."""

import pkgutil
import sys
from types import ModuleType

_MOVED = {
    "_backends.choice": "poolgpu",
    "_convert": "poolgpu",
    "_patch": "poolgpu._compat.patch",
    "_device.device": "poolgpu",
    "_device.adapters": "poolgpu._engines.webgpu.device",
    "_webgpu.device.adapters": "poolgpu._engines.webgpu.device",
}
"""Each old module, and the one that now has the names which pickles took from it."""


def install() -> None:
    for old, new in _MOVED.items():
        name = "poolgpu"
        for part in old.split("."):  # `pickle` imports a module's packages too.
            name = f"{name}.{part}"
            sys.modules.setdefault(name, ModuleType(name))
        vars(sys.modules[name]).update(
            (key, value) for key, value in vars(pkgutil.resolve_name(new)).items() if key[0] != "_"
        )
