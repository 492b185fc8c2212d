"""A group of processes that share each batch learns what one process does on torch's pooling."""

import sys

import pytest
import torch

import poolgpu
from examples import distributed
from tests.processes import python
from tests.watch import FULL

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


@pytest.fixture
def wanted(monkeypatch):
    """The weights that torch's pooling reaches with no group. The group keeps to the loopback."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    model = poolgpu.revert(distributed.network())
    losses = distributed.train(model)
    assert losses[-1] < 0.8 * losses[0]
    return model.state_dict()


def test_a_group_of_one(wanted, tmp_path):
    with poolgpu.backend("webgpu"):
        model = distributed.train_in_group(f"{(tmp_path / 'store').as_uri()}?rank=0&world_size=1")
    torch.testing.assert_close(model.state_dict(), wanted, rtol=1e-4, atol=1e-4)


def test_the_shares_of_a_batch_make_up_its_loss():
    whole, *shares = (
        distributed.train(distributed.network(), *place, steps=1)[0]
        for place in ((0, 1), (0, 2), (1, 2))
    )
    assert shares[0] != shares[1] and sum(shares) / 2 == pytest.approx(whole)


@pytest.mark.skipif(not FULL, reason="the new processes take long to start")
def test_a_group_of_two(wanted, tmp_path):
    python(RANKS, FOLDER=str(tmp_path), POOLGPU_BACKEND="webgpu")
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, wanted, rtol=1e-4, atol=1e-4)
