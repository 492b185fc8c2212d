"""Scatters whose index may name a place several times, and that still repeat bit for bit.

Each works along the last dimension. Where torch has no such kernel, a stable sort brings the
entries of each place together as a *run*, and only the last entry of a run is written.
"""

import torch
from torch import Tensor

from poolgpu._engines.tensor.tensors import keep
from poolgpu._platform.devices import trusts


def must_sort(device: torch.device) -> bool:
    """Whether torch has no kernel there that adds at an index in a fixed order."""
    return not (trusts("scatter_add", device) or trusts("index_put, accumulating", device))


def add_at(sums: Tensor, index: Tensor, values: Tensor, found: Tensor | None, most: int) -> None:
    """Adds the `values` that are `found` to the matrix `sums`. No place gets more than `most`."""
    if must_sort(sums.device):
        index, order = keep(index, found, sums.shape[1]).sort(stable=True)
        values = values.gather(1, order)
        # After each step, an entry holds the sum of twice as many of its run, up to itself.
        for step in (1 << level for level in range((min(most, index.shape[1]) - 1).bit_length())):
            values[:, step:] += keep(values[:, :-step], index[:, step:] == index[:, :-step])
        sums += _last_of_runs(index, values, sums.shape[1], 0)
        return
    # An entry with nothing to add adds 0 to the first place.
    index, values = keep(index, found), keep(values, found)
    if trusts("scatter_add", sums.device):
        sums.scatter_add_(1, index, values)
    else:
        rows = torch.arange(len(sums), device=sums.device)[:, None]
        sums.index_put_((rows, index), values, accumulate=True)


def last_entries(index: Tensor, size: int) -> Tensor:
    """For each of `size` places, the last entry of `index` that names it, or -1, as int32.

    An entry of `size` names no place.
    """
    if not trusts("scatter_reduce, integers", index.device):
        index, order = index.sort(stable=True)
        return _last_of_runs(index, order.int(), size, -1)
    entries = torch.arange(index.shape[-1], dtype=torch.int32, device=index.device)
    last = entries.new_full((*index.shape[:-1], size + 1), -1)
    return last.scatter_reduce_(-1, index, entries.expand(index.shape), "amax")[..., :size]


def _last_of_runs(index: Tensor, values: Tensor, size: int, fill: int) -> Tensor:
    """The value that ends each place's run in a sorted `index`. The others go to a spare place."""
    following = torch.cat([index[..., 1:], torch.full_like(index[..., :1], size)], -1)
    places = values.new_full((*index.shape[:-1], size + 1), fill)
    return places.scatter_(-1, keep(index, index != following, size), values)[..., :size]
