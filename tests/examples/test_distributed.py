"""Two processes that each take half of every batch learn what one process does."""

import os
import subprocess
import sys
from pathlib import Path

import torch

import poolgpu
from examples import distributed

RANK = """
import sys, torch
from examples import distributed
torch.save(distributed.train_in_group(sys.argv[1]).state_dict(), sys.argv[2])
"""


def start(rank, folder):
    store = f"{(folder / 'store').as_uri()}?rank={rank}&world_size=2"
    settings = {
        "LOCAL_RANK": str(rank),
        "POOLGPU_BACKEND": "webgpu",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    return subprocess.Popen(
        [sys.executable, "-c", RANK, store, folder / f"{rank}.pt"],
        cwd=Path(distributed.__file__).parents[1],
        env=os.environ | settings,
    )


def test_two_processes_match_the_single_process_weights(tmp_path):
    processes = [start(rank, tmp_path) for rank in range(2)]
    try:
        alone, with_torch = distributed.network(), poolgpu.revert(distributed.network())
        with poolgpu.backend("webgpu"):
            losses = distributed.train(alone)
        distributed.train(with_torch)
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()

    assert losses[-1] < 0.8 * losses[0]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for model in (alone, with_torch):
        torch.testing.assert_close(first, model.state_dict(), rtol=1e-4, atol=1e-4)
