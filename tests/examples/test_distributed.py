"""Two processes that each take half of every batch learn what one process does."""

import sys

import torch

import poolgpu
from examples import distributed
from tests.processes import python

# The ranks are forked after their imports, which take longer than their training.
RANKS = """
import os, pathlib, torch._dynamo
from examples import distributed

def train(rank, folder=pathlib.Path(os.environ["FOLDER"])):
    os.environ["LOCAL_RANK"] = str(rank)
    torch.set_num_threads(1)
    model = distributed.train_in_group(f"{(folder / 'store').as_uri()}?rank={rank}&world_size=2")
    torch.save(model.state_dict(), folder / f"{rank}.pt")

torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
"""


def test_two_processes_match_the_single_process_weights(tmp_path):
    alone, with_torch = distributed.network(), poolgpu.revert(distributed.network())
    with poolgpu.backend("webgpu"):
        losses = distributed.train(alone)
    distributed.train(with_torch)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    python(RANKS, FOLDER=str(tmp_path), POOLGPU_BACKEND="webgpu", GLOO_SOCKET_IFNAME=loopback)

    assert losses[-1] < 0.8 * losses[0]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for model in (alone, with_torch):
        torch.testing.assert_close(first, model.state_dict(), rtol=1e-4, atol=1e-4)
