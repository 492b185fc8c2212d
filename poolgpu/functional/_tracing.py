"""The warning for a call that `torch.jit.trace` cannot record for every size."""

import warnings

import torch

from poolgpu._torch_private import is_tracing


def warn_if_traced(what: str) -> None:
    if is_tracing():
        message = f"poolgpu: the trace fixes {what} for this input's size, so it may not fit others"
        warnings.warn(message, torch.jit.TracerWarning, stacklevel=2)
