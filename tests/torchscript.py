"""A mark for the tests that call TorchScript, which torch 2.16 has dropped."""

import pytest
import torch

needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this release of torch has no TorchScript"
)
