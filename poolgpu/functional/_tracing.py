"""Whether a call is being recorded for a model that will run without poolgpu."""

import warnings

import torch


def is_exporting() -> bool:
    # On torch 2.11, `torch.compiler.is_exporting()` is true under torch.compile too.
    return torch.compiler._is_exporting_flag


def is_recording() -> bool:
    """Whether `torch.export` or `torch.jit.trace` is at work. Dynamo can trace this."""
    return is_exporting() or torch.jit.is_tracing()


def warn_if_traced(what: str) -> None:
    if torch.jit.is_tracing():
        message = f"poolgpu: the trace fixes {what} for this input's size, so it may not fit others"
        warnings.warn(message, torch.jit.TracerWarning, stacklevel=2)
