"""Keeps pickles of release 0.1 loading. They name these private modules, which no longer exist."""

import sys
from types import ModuleType

from poolgpu._ops.backend import backend, set_backend
from poolgpu._webgpu.device import AdapterInfo, adapter_info

_CONTENTS: dict[str, dict[str, object]] = {
    "poolgpu._backends": {},
    "poolgpu._backends.choice": {"backend": backend, "set_backend": set_backend},
    "poolgpu._device": {},
    "poolgpu._device.adapters": {"AdapterInfo": AdapterInfo},
    "poolgpu._device.device": {"adapter_info": adapter_info},
}

for _name, _contents in _CONTENTS.items():
    sys.modules[_name] = ModuleType(_name)
    vars(sys.modules[_name]).update(_contents)
