"""Reduces each window in parts, so that no tensor holds all the cells of a large one."""

from collections.abc import Callable

import torch
from torch import Tensor

from poolgpu._export.windows import Windows, along, indexed, kernel_cells, taps

State = list[Tensor]
"""A reducer's partial results. At the start there is one for each cell of the `padded` input."""


def _flat_places(x: Tensor, w: Windows) -> tuple[Tensor, Tensor]:
    """In a flattened plane of the `padded` `x`: each window's start, and each tap's offset."""
    starts = offsets = torch.zeros((), dtype=torch.int64, device=x.device)
    for i, a in enumerate(w.axes):
        size = x.size(x.dim() - len(w.axes) + i)
        starts = starts.unsqueeze(-1) * size + torch.arange(a.out, device=x.device) * a.stride
        steps = torch.arange(a.kernel, device=x.device) * a.dilation
        offsets = offsets.unsqueeze(-1) * size + steps
    return starts, offsets.flatten()


def traversal(merged: Callable[[State, int], State]) -> Callable[[State, State, Windows], State]:
    """Makes a reduction of windows from `merged`, which reduces one dimension of a state.

    TorchScript cannot pass a function as an argument, but it compiles a closure.
    """

    def reduced(state: State, nothing: State, w: Windows) -> State:
        """`nothing` is the state of no cell. Tensors past its length are passed on as they are."""
        rank, width, footprint = len(w.axes), len(nothing), w.footprint
        planes, extras = state[0].dim() - rank, state[width:]
        if footprint is None:
            # With the last axis first, ties are settled in row-major order.
            for i in range(rank - 1, -1, -1):
                split = [taps(state[j], w, i, planes + i, nothing[j]) for j in range(width)]
                state = merged(split + extras, planes + i)
            return state

        starts, offsets = _flat_places(state[0], w)
        rows = [each.flatten(planes) for each in state[:width]]
        parts: list[State] = []
        group = 128  # More taps at once would take more memory, and fewer a larger graph.
        for first in range(0, kernel_cells(w), group):
            places = along(offsets[first : first + group], rank) + starts
            counts = along(footprint.flatten()[first : first + group], rank)
            split = [
                torch.where(counts, indexed(rows[j], planes, places), nothing[j])
                for j in range(width)
            ]
            parts.append(merged(split + extras, planes))
        state = parts[0]
        if len(parts) > 1:
            split = [torch.stack([part[j] for part in parts], planes) for j in range(width)]
            state = merged(split + extras, planes)
        return [each.contiguous() for each in state]

    return reduced
