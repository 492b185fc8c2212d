"""`reference` agrees with those who define each result, and reads a call as poolgpu does."""

import inspect
import itertools
import math
import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import helper
from onnx.reference import ReferenceEvaluator
from torch.testing import assert_close

from poolgpu import functional as P
from poolgpu.testing import check, reference
from poolgpu.testing._call import Call
from poolgpu.testing._functions import FUNCTIONS
from tests.oracle import Knobs, operands, random_call
from tests.oracle.peers import each_case

inf, nan = math.inf, math.nan


@each_case
def test_it_agrees_with_its_peers(case):
    got = reference(case.name, torch.from_numpy(case.x), **case.arguments)
    assert_close(got, case.expected(), rtol=1e-11, atol=1e-13, equal_nan=True)


def test_it_knows_the_order_of_each_functions_arguments():
    for name in P.__all__:
        parameters = inspect.signature(getattr(P, name)).parameters.values()
        positional = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        assert ["input", *FUNCTIONS[name].positional.split()] == positional, name


def test_it_gives_float64_and_indices_for_torchs_positional_arguments():
    x = torch.randn(2, 3, 7, 8, generator=torch.Generator().manual_seed(0)).half()
    arguments = (torch.Size([3, 2]), [], np.int64(1), 1, True, True)
    assert_close(reference("max_pool2d", x, *arguments), F.max_pool2d(x.double(), *arguments))
    assert_close(
        reference("avgpool2d", x, None, None, None, (3, 2)), F.avg_pool2d(x.double(), (3, 2))
    )


@pytest.mark.parametrize(
    ("name", "cells", "arguments", "expected"),
    [
        ("var_pool", [0.1, 0.1, 0.1], {}, 0),
        ("var_pool", [1, 2], {"correction": 2, "fill_value": 7}, nan),
        ("var_pool", [1, 2], {"min_count": 3, "fill_value": 7}, 7),
        ("var_pool", [inf, inf], {}, nan),
        ("std_pool", [-1.5e308, 1.5e308], {"correction": 0}, 1.5e308),
        ("std_pool", [-1e-300, 1e-300], {"correction": 0}, 1e-300),
        ("avg_pool", [1.5e308, 1.5e308], {}, 1.5e308),
        ("quantile_pool", [1, inf], {"q": 0.1}, inf),
        ("quantile_pool", [inf, inf], {"q": 0.1}, inf),
        ("quantile_pool", [1, 2, inf], {"q": 0.5}, 2),
        ("quantile_pool", [-inf, inf], {"q": 0.5}, nan),
        ("quantile_pool", [1, 2, 3, 4, 5, 6], {"q": 0.5, "interpolation": "nearest"}, 3),
        ("mode_pool", [3, 3, 2, 2, 1], {}, 2),
        ("mode_pool", [-0.0, 0.0, -1], {}, 0),
        ("mode_pool", [1, 1, nan], {}, nan),
        ("logsumexp_pool", [-inf, -inf], {}, -inf),
        ("logsumexp_pool", [1e4, -inf], {}, 1e4),
        ("logsumexp_pool", [1], {"min_count": 2}, -inf),
        ("soft_pool", [-inf, -inf], {}, -inf),
        ("soft_pool", [-inf, 2], {}, 2),
        ("soft_pool", [inf, 2], {}, inf),
        ("soft_pool", [1], {"min_count": 2}, 0),
    ],
)
def test_the_corners_of_each_statistic(name, cells, arguments, expected):
    got = reference(name, torch.tensor(cells, dtype=torch.float64), **arguments)
    assert_close(got, torch.tensor([expected], dtype=got.dtype), rtol=0, atol=0, equal_nan=True)


def test_an_index_follows_the_order_of_dim():
    x = torch.tensor([[0, 5, 1], [5, 1, 1]])
    for dim, first_five, first_one in (((0, 1), 1, 2), ((1, 0), 1, 3)):
        assert reference("global_max_pool", x, dim=dim, return_indices=True)[1] == first_five
        assert reference("mode_pool", x, dim=dim, return_indices=True)[1] == first_one


def test_sums_of_small_integers_are_int64():
    x = torch.full((1, 2, 300), 255, dtype=torch.uint8)
    assert_close(reference("global_sum_pool", x), x.sum(2, keepdim=True))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("max_pool4d", torch.ones(3)), ValueError, "not the name of a function"),
        (("max_pool", [1.0], 1), TypeError, "needs a tensor"),
        (("max_pool", torch.ones(3), 4), ValueError, "no window fits"),
        (("max_pool", torch.ones(3), 1, 1, 0, 1), TypeError, "at most 4 positional"),
        (("fractional_max_pool2d", torch.ones(1, 4, 4), 2, 2), ValueError, "_random_samples"),
    ],
)
def test_what_it_cannot_compute_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        reference(*arguments)


def check_in_float64(peer, call, seed, values):
    """Through `check`, this holds the reference's gradient to autograd's too."""
    x, arguments = operands(call, seed, values=values)
    check(
        lambda x, **given: peer(x.double(), **given).float(), Call(call.function, (x,), arguments)
    )


def _corrected(reduce, cells, correction=1):
    """With no more cells than `correction`, torch gives an infinity for some cells."""
    return reduce(cells, correction=correction) if len(cells) > correction else cells.sum() * nan


_BY_TORCH = {
    "var": partial(_corrected, torch.var),
    "std": partial(_corrected, torch.std),
    "quantile": lambda cells, q, interpolation="linear": cells.quantile(
        q, interpolation=interpolation
    ),
    "logsumexp": lambda cells: cells.logsumexp(0),
    "soft": lambda cells: (cells * cells.softmax(0)).sum(),
    "sum": torch.sum,
}


def window_by_window(
    reduce, x, kernel_size=None, stride=None, footprint=None, mask=None, dim=None, **more
):
    """Any-rank pooling without padding, by a torch function of each window's cells."""
    least, fill = more.pop("min_count", 1), more.pop("fill_value")
    kernel = footprint.shape if kernel_size is None else kernel_size
    if dim is None:
        dim = range(-(max(x.dim() - 2, 1) if isinstance(kernel, int) else len(kernel)), 0)
    dims = [axis % x.dim() for axis in np.atleast_1d(dim).tolist()]
    kernel = np.broadcast_to(kernel, len(dims)).tolist()
    counts = torch.ones(x.shape, dtype=torch.bool) if mask is None else mask.expand(x.shape) != 0
    for axis, k, step in zip(
        dims, kernel, np.broadcast_to(stride or kernel, len(dims)), strict=True
    ):
        x, counts = x.unfold(axis, k, step), counts.unfold(axis, k, step)
    counts = counts if footprint is None else counts & footprint
    shape = x.shape[: -len(dims)]
    windows = (x[at][counts[at]] for at in np.ndindex(shape))
    results = [reduce(w, **more) if len(w) >= least else w[:0].sum() + fill for w in windows]
    return torch.stack(results).view(shape)


@pytest.mark.parametrize("family", _BY_TORCH)
def test_torch_passes_window_by_window(family):
    options = ("dim", "mask", "footprint", "min_count")
    knobs = Knobs((family,), ("any_rank",), options=options, option_percent=50, work=300)
    # An expanded input has ties, where torch's quantile sends the gradient to other cells.
    rng, knobs = random.Random(family), replace(knobs, layouts=("contiguous",))

    drawn = (random_call(rng, knobs) for _ in itertools.count())
    unpadded = (call for call in drawn if not {"padding", "ceil_mode"} & set(call.arguments))
    for seed, call in enumerate(itertools.islice(unpadded, 25)):
        call.arguments["fill_value"] = 3
        check_in_float64(partial(window_by_window, _BY_TORCH[family]), call, seed, "normal")


def _linear_samples(x, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False):
    """`roi_align`, by sampling a grid for each box, with any input taken as a volume."""
    rank, results = x.dim() - 2, []
    bins, lacking = np.broadcast_to(output_size, rank).tolist(), [1] * (3 - rank)
    volumes = x.view(*x.shape[:2], *lacking, *x.shape[2:])
    for image, *corners in _rows(boxes):
        axes, counts = [], torch.tensor(1)
        for first, last, count, size in zip(
            corners[:rank], corners[rank:], bins[::-1], x.shape[:1:-1], strict=True
        ):
            side = max((last - first) * spatial_scale, -inf if aligned else 1)
            samples = sampling_ratio if sampling_ratio > 0 else math.ceil(side / count)
            steps = torch.arange(count * max(samples, 1), dtype=torch.float64) + 0.5
            places = first * spatial_scale - 0.5 * aligned + steps * side / len(steps)
            places = places.view(-1, *[1] * len(axes))
            axes.append((2 * places + 1) / size - 1)
            counts = counts * ((places >= -1) & (places <= size) & (samples > 0))
        grid = torch.stack(torch.broadcast_tensors(*axes, *[x.new_zeros(1, 1, 1)] * (3 - rank)), -1)
        cells = F.grid_sample(volumes[None, int(image)], grid[None], "bilinear", "border", False)
        means = F.adaptive_avg_pool3d(cells * counts, lacking + bins)
        results.append(means.view(1, x.shape[1], *bins))
    return torch.cat([_no_boxes(x, bins), *results])


def _adaptive_max_of_crops(x, boxes, output_size, spatial_scale=1.0):
    """`roi_pool`, by adaptive max pooling of each box, with `-inf` around the image."""
    rank, results = x.dim() - 2, []
    bins, pool = np.broadcast_to(output_size, rank).tolist(), f"adaptive_max_pool{rank}d"
    for image, *corners in _rows(boxes):
        scaled = (corner * spatial_scale for corner in corners)
        whole, crop = [int(n + math.copysign(0.5, n)) for n in scaled], x[None, int(image)]
        for dim, low, high in zip(range(-1, -4, -1), whole[:rank], whole[rank:], strict=False):
            cells, size = torch.arange(low, max(low, high) + 1), crop.shape[dim]
            padded = F.pad(crop, (0, 0) * (-1 - dim) + (0, 1), value=-inf)
            crop = padded.index_select(dim, cells.where((cells >= 0) & (cells < size), size))
        results.append(getattr(F, pool)(crop, bins).nan_to_num(neginf=0))
    return torch.cat([_no_boxes(x, bins), *results])


def _no_boxes(x, bins):
    return x[:0].flatten(2)[:, :, :1].view(0, x.shape[1], *[1] * len(bins)).expand(-1, -1, *bins)


def _rows(boxes):
    if torch.is_tensor(boxes):
        return boxes.tolist()
    return [[image, *box] for image, some in enumerate(boxes) for box in some.tolist()]


def _scattered(
    x, reduce, lengths=None, index=None, offsets=None, size=None, dim=0, fill_value=None
):
    lengths = lengths if offsets is None else offsets.diff()
    if index is None:
        index, size = torch.repeat_interleave(lengths), len(lengths)
    x = x.movedim(dim, -1)
    if fill_value is None:
        fill_value = {"max": -inf, "min": inf}.get(reduce, 0)
    empty = x.new_full(
        (*x.shape[:-1], index.max() + 1 if size is None else size), float(np.float32(fill_value))
    )
    name = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    result = empty.scatter_reduce(-1, index.long().expand(x.shape), x, name, include_self=False)
    return result.movedim(-1, dim).contiguous()


def _has_peer(call):
    is_scattered = call.arguments.get("reduce", "sum") in ("sum", "mean", "max", "min")
    return is_scattered and not call.arguments.keys() & {"mask", "weight", "return_indices"}


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        ("roi_align", _linear_samples),
        ("roi_pool", _adaptive_max_of_crops),
        ("segment", _scattered),
    ],
)
def test_torch_passes_on_regions(family, peer):
    rng, knobs = random.Random(family), Knobs((family,), layouts=("contiguous",))
    calls = filter(_has_peer, (random_call(rng, knobs) for _ in itertools.count()))
    for seed, call in zip(range(40), calls, strict=False):
        check_in_float64(peer, call, seed, "positive")


@pytest.mark.parametrize("reduce", ["std", "logsumexp", "soft", "median", "mode"])
def test_a_masked_segment_is_a_whole_axis(reduce):
    x = torch.randint(5, (30, 2), generator=torch.Generator().manual_seed(0)).double()
    index, mask = torch.arange(30) % 3, x != 2
    twins = [reference(f"{reduce}_pool", x[at::3], dim=0, mask=mask[at::3]) for at in range(3)]
    assert_close(reference("segment_pool", x, reduce, index=index, mask=mask), torch.cat(twins))


@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("aligned", [False, True])
def test_roi_align_is_onnxs(sampling_ratio, aligned):
    x = torch.randn(2, 2, 6, 7, generator=torch.Generator().manual_seed(0))
    boxes = torch.tensor([[1, 1.3, 0.2, 9.1, 7.7], [0, -5.2, 3.0, 3.3, 19.5], [0, 2, 2, 2.5, 2.5]])
    node = helper.make_node(
        "RoiAlign",
        ["x", "rois", "images"],
        ["y"],
        output_height=2,
        output_width=3,
        spatial_scale=0.5,
        sampling_ratio=sampling_ratio,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
    feeds = {"x": x.numpy(), "rois": boxes[:, 1:].numpy(), "images": boxes[:, 0].long().numpy()}
    (expected,) = ReferenceEvaluator(node).run(None, feeds)
    got = reference("roi_align", x, boxes, (2, 3), 0.5, sampling_ratio, aligned)
    assert_close(got.float(), torch.from_numpy(expected))


def test_a_jagged_tensor_gives_a_row_for_each_item():
    items = [torch.tensor([[1.0], [3.0]]), torch.tensor([[5.0]])]
    x = torch.nested.nested_tensor(items, layout=torch.jagged)
    assert reference("segment_pool", x, "mean").tolist() == [[2], [5]]


def test_it_takes_a_0d_tensor_for_a_number():
    x, two = torch.tensor([1.0, 4, 3, 2]), torch.tensor(2)
    assert reference("max_pool", x, (two,), two).tolist() == [4, 3]
    index = torch.zeros(4, dtype=torch.int64)
    assert reference("segment_pool", x, "sum", index=index, size=two).tolist() == [10, 0]


def test_it_pools_a_jagged_tensor_along_its_ragged_dimension():
    x = torch.nested.nested_tensor([torch.ones(3, 2), torch.ones(1, 2)], layout=torch.jagged)
    assert reference("segment_pool", x, "sum", dim=1).tolist() == [[3, 3], [1, 1]]
    assert reference("segment_pool", x.transpose(1, 2), "sum").tolist() == [[3, 3], [1, 1]]
