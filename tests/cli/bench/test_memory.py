"""Freed memory stays in the process, so that no time holds page faults."""

import platform

import pytest
import torch

from poolgpu._cli.bench.measuring.memory import keep_freed_memory
from tests.processes import in_new_process


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
@in_new_process()
def test_a_large_tensor_reuses_freed_pages():
    import resource  # Windows has none.

    assert keep_freed_memory()
    torch.ones(128 << 20, dtype=torch.uint8)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    torch.ones(64 << 20, dtype=torch.uint8)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 16
