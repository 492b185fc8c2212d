"""Checks the segments of `segment_pool`, and applies its mask."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._arguments.bags import as_integers
from poolgpu._arguments.request import Finisher, unviewed
from poolgpu._checks.limits import check_output, is_known, product
from poolgpu._checks.operands import check_mask, has_values, is_channels_last, shape_of
from poolgpu._checks.values import as_int, bad_value
from poolgpu._dispatch import masks
from poolgpu._dispatch.call import call
from poolgpu._errors import ArgumentError
from poolgpu._export import guards, rules
from poolgpu._ops.bags.composite import Owners, is_used
from poolgpu._ops.bags.segments import Index, Lengths, Offsets, Segments, Spans
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.op import Results, packed, unpacked
from poolgpu._platform.devices import is_captured
from poolgpu._platform.recorders import beside, exporting, live
from poolgpu._platform.torch_private import is_tracing


class Segmented(NamedTuple):
    """A dense input whose axis `dim` is cut into `number` segments."""

    x: Tensor
    dim: int
    number: int
    segments: Segments
    """How to read `places`."""
    places: Tensor
    name: str
    """The caller's name for `places`."""
    kept: Tensor | None = None
    """The mask, as bool at the rank of `x`, and whole along `dim`."""
    weight: Tensor | None = None

    def window(self) -> Window:
        cells = shape_of("input", self.x)[self.dim]
        return Window((Axis(cells, self.number, cells),), "indexed")


def segmented(
    x: Tensor, given: dict[str, Any], size: object, dim: object, mask: Any, weight: Any
) -> Segmented:
    """`given` has `lengths`, `index` and `offsets`."""
    is_jagged = isinstance(x, Tensor) and x.layout is torch.jagged
    rank = x.dim() if is_jagged else len(shape_of("input", x))
    axis = as_int("dim", dim)
    if not -rank <= axis < rank:
        raise bad_value("dim", dim, f"must name one of the input's {rank} dimensions")
    axis %= rank
    if is_jagged:
        for name, value in (*given.items(), ("size", size)):
            if value is not None:
                raise bad_value(name, value, "must be None for a jagged tensor, which has its own")
        return _items(x, axis, mask, weight)
    names = [name for name, value in given.items() if value is not None]
    if len(names) != 1:
        found = f"both {names[0]} and {names[1]}" if names else "neither"
        rule = "exactly one of them, or else offsets, must be given"
        raise ArgumentError(f"lengths, index: {rule}, not {found}")
    name, kept = names[0], _kept(mask, x, axis)
    places = as_integers(name, given[name], x)
    entries, cells = shape_of(name, places)[0], shape_of("input", x)[axis]
    if name == "index":
        if entries != cells:
            rule = f"must have an entry for each of the axis's {cells} cells"
            raise bad_value(name, given[name], rule)
        number = _segment_count(places, size, kept, axis)
        return Segmented(x, axis, number, Index(), places, name, kept, weight)
    number, segments = (entries, Lengths()) if name == "lengths" else (entries - 1, Offsets())
    if is_known(number < 0):
        raise bad_value(name, given[name], "must hold one position more than there are segments")
    if size is not None and as_int("size", size) != number:
        raise bad_value("size", size, f"must be None or {number}, the number of segments in {name}")
    return Segmented(x, axis, number, segments, places, name, kept, weight)


def _kept(mask: Tensor | None, x: Tensor, dim: int) -> Tensor | None:
    if mask is None:
        return None
    check_mask(mask, x)
    kept = (masks.checked(mask) if mask.is_floating_point() else mask).bool()
    if exporting():
        checks = list(rules.of_broadcast("mask", mask, x)) if is_tracing() else []
        kept = guards.enforced(kept, checks + [rules.of_mask(mask)] * mask.is_floating_point())
    kept = kept[(None,) * (x.dim() - mask.dim())]
    return kept.expand([x.shape[at] if at == dim else kept.shape[at] for at in range(x.dim())])


def _segment_count(index: Tensor, size: object, kept: Tensor | None, dim: int) -> int:
    if size is not None:
        count = as_int("size", size)
        if is_known(count < 0):
            raise bad_value("size", size, "must be at least 0")
        return count
    is_hidden = exporting() or torch.compiler.is_compiling() or is_captured(index)
    if is_hidden or not has_values(index := _used(index, kept, dim, -1)):
        rule = (
            "must be given where index cannot be read: in compile, export, explain, vmap and a "
            "CUDA graph"
        )
        raise bad_value("size", size, rule)
    return max(int(index.max()) + 1, 0) if len(index) else 0


def _used(index: Tensor, kept: Tensor | None, dim: int, other: int) -> Tensor:
    """`index`, with `other` for each cell along `dim` that no plane keeps."""
    if kept is None:
        return index
    return index.masked_fill(~is_used(kept.movedim(dim, kept.dim() - 1)), other)


def _items(x: Any, dim: int, mask: Any, weight: Any) -> Segmented:
    """A segment for each item of the jagged `x`."""
    values, offsets, lengths = x.values(), x.offsets(), x.lengths()
    # The values have each dimension but the first, with the items end to end along the ragged one.
    ragged = next(at for at in range(1, x.dim()) if x.shape[at] != values.shape[at - 1])
    if dim not in (0, ragged):
        rule = f"a jagged tensor is pooled along its ragged dimension, {ragged}"
        raise bad_value("dim", dim, rule)

    def like_values(name: str, each: Any) -> Any:
        if isinstance(each, Tensor) and each.layout is torch.jagged:
            if each.dim() != x.dim() or each.shape[ragged] != x.shape[ragged]:
                raise bad_value(name, each, "a jagged one must have the input's rank and offsets")
            each = each.values()
        if not isinstance(each, Tensor) or each.is_nested or each.dim() > values.dim():
            return each  # It is None, or will be refused.
        return each[(None,) * (values.dim() - each.dim())].movedim(ragged - 1, 0)

    spans = torch.stack([offsets[:-1], offsets.diff() if lengths is None else lengths], 1).long()
    cells, weight = values.movedim(ragged - 1, 0), like_values("weight", weight)
    kept = _kept(like_values("mask", mask), cells, 0)
    return Segmented(cells, 0, spans.shape[0], Spans(), spans, "input", kept, weight)


def _as_stored(y: Tensor, x: Tensor, step: Finisher) -> Tensor:
    """Takes a `step` on `y` with its dimensions in the order of the memory format of `x`."""
    if x.dim() in (4, 5) and is_channels_last(x, shape_of("input", x), x.dim() - 2):
        return step(y.movedim(1, x.dim() - 1)).movedim(x.dim() - 1, 1)
    return step(y)


def in_format(y: Tensor, x: Tensor) -> Tensor:
    """A copy of `y` in the memory format of `x`."""
    return unviewed(_as_stored(y, x, lambda y: y.clone(memory_format=torch.contiguous_format)))


def with_formatted_gradient(x: Tensor) -> Tensor:
    """`x`, by views whose backward gives its gradient the memory format of `x`."""
    return x if exporting() else _as_stored(x, x, lambda x: x.flatten().view(x.shape))


def counted_from(starts: Tensor, indices: Tensor) -> Tensor:
    """The `indices` less their `starts`. A -1 stays."""
    return (indices - beside(starts, indices)).clamp(min=-1)


def with_valid_index(at: Segmented) -> Segmented:
    """For a caller that applies the mask: puts the cells that no plane keeps into segment 0."""
    if not isinstance(at.segments, Index):
        return at
    return at._replace(places=_used(at.places, at.kept, at.dim, 0))


def by_owners(at: Segmented) -> tuple[Segmented, Finisher]:
    """The same call by an index and with no mask, and the way back from its results.

    Masked cells, and those in no segment, go to a spare one. Planes with different masks lie end
    to end along the pooled axis, and each has its own segments.
    """
    x, dim, shape = at.x, at.dim, shape_of("input", at.x)
    kept, others = at.kept, [each for each in range(x.dim()) if each != dim]
    if kept is None:
        varying, kept = [], at.places.new_ones(x.shape[dim], dtype=torch.bool)
    else:
        # A trace must serve a later mask of more planes, where the example's input has one.
        sizes = shape_of("mask", kept)
        varying = [d for d in others if sizes[d] != 1 or (shape[d] == 1 and is_tracing())]
    shared, outer = [d for d in others if d not in varying], [shape[d] for d in varying]
    dims, planes = [*shared, *varying, dim], product(outer)
    check_output(at.name, at.places, [shape[d] for d in others], [at.number])
    if at.kept is not None:
        kept = kept.permute(dims)[(0,) * len(shared)].expand([x.shape[d] for d in (*varying, dim)])
    owners = call(Owners(at.window(), at.segments, (-1,)), kept, at.places)
    numbers = torch.arange(live(planes), device=owners.device).reshape([*map(live, outer), 1])
    index = (owners + numbers * live(at.number + 1)).flatten() if varying else owners

    def restore(results: Results) -> Results:
        sizes = [*[x.shape[d] for d in dims[:-1]], live(at.number + 1)]
        found = [each.movedim(0, len(shared)).reshape(sizes)[..., 1:] for each in unpacked(results)]
        found[1:] = [counted_from(numbers * x.shape[dim], each) for each in found[1:]]
        back = [dims.index(d) for d in range(x.dim())]
        return packed([in_format(each.permute(back), x) for each in found])

    cells = with_formatted_gradient(x).permute(dims).flatten(len(shared))
    number = planes * (at.number + 1)
    # With the pooled axis first, a result has its planes innermost, as the engines make it.
    return Segmented(cells.movedim(len(shared), 0), 0, number, Index(), index, at.name), restore
