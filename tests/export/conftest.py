import contextlib

import pytest
import torch

from tests.watch import FULL


@pytest.fixture(autouse=True)
def _seldom_optimized():
    """Optimizing a script takes longer than all else in its test, so by default few tests do."""
    has_torchscript = hasattr(torch.jit, "script")
    with torch.jit.optimized_execution(FULL) if has_torchscript else contextlib.nullcontext():
        yield
