"""An error names the argument, its value and the rule."""

import math

import pytest
import torch

import poolgpu
from poolgpu import ArgumentError
from poolgpu import functional as P
from tests.functional.regions.support import BOXES, CALLS, INDEX, LENGTHS, images, pool_of

X, ROWS = images(), images(shape=(9, 3))


def test_a_mistyped_sampling_ratio_is_refused_before_it_takes_memory():
    with pytest.raises(ArgumentError, match=r"sampling_ratio=500000000: .* below 2\*\*15"):
        P.roi_align(X, BOXES, 2, sampling_ratio=500_000_000)


def box(*values):
    return torch.tensor([[0, 0, 0, 1, 1], values], dtype=torch.float64)


@pytest.mark.parametrize("pool", [P.roi_align, P.roi_pool])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, box(2, 0, 0, 1, 1), 2), "boxes holds the image number 2 for box 1: .* less than 2"),
        ((X, box(-1, 0, 0, 1, 1), 2), "image number -1 for box 1"),
        ((X, box(0.5, 0, 0, 1, 1), 2), "image number 0.5 for box 1: .* whole"),
        ((X, box(math.nan, 0, 0, 1, 1), 2), "image number nan"),
        ((X[:0], BOXES, 2), "image number 1 for box 0: .* less than 0"),
        ((X, [BOXES[:, 1:]] * 3, 2), "image number 2 for box 8"),
        (
            (X, box(0, 0, math.nan, 1, 1), 2),
            r"boxes holds the corners \[0.0, nan, .* box 1: .*finite",
        ),
        ((X, box(0, 0, 0, math.inf, 1), 2), "inf, .* finite"),
        ((X, box(0, 0, 0, 1e300, 1), 2, 1e10), "spatial_scale=1.*finite"),
        ((X, BOXES[:, 1:], 2), r"boxes=.*\(4, 4\).*5 values"),
        ((X, [BOXES], 2), r"boxes\[0\]=.*4 values"),
        ((X, BOXES.numpy(), 2), "boxes=.*expected a tensor"),
        ((X, BOXES.bool(), 2), "boxes=.*dtypes"),
        ((X, BOXES.to("meta"), 2), "boxes=.*must be on the input's cpu"),
        ((X[0], BOXES, 2), "boxes=.*3 values .*image, x1, x2.* 3 dimensions"),
        ((X[None], BOXES, 2), "boxes=.*7 values .*image, x1, y1, z1, x2, y2, z2"),
        ((X[None], [BOXES[:, 1:]], 2), r"boxes\[0\]=.*6 values"),
        ((X[0, 0], BOXES, 2), "input=.*3 to 5 dimensions"),
        ((X[None, None], BOXES, 2), "input=.*3 to 5 dimensions"),
        ((X[0], BOXES[:, :3], (2, 2)), "output_size=.*1"),
        ((X[..., :0], BOXES, 2), "input=.*cannot be empty"),
        ((X.long(), BOXES, 2), "input=.*dtypes"),
        ((X, BOXES, 0), "output_size=0: must be at least 1"),
        ((X, BOXES, (1, 2, 3)), "output_size=.*each of 2"),
        ((X, BOXES, 2**15), "the limit"),
        ((X, BOXES, 2, math.inf), "spatial_scale=inf: must be finite"),
    ],
)
def test_bad_boxes(pool, arguments, message, backend):
    with pytest.raises(ArgumentError, match=message):
        pool(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "lengths, index: exactly one .* not neither"),
        ({"lengths": LENGTHS, "index": INDEX}, "not both"),
        ({"lengths": LENGTHS[:-1]}, "lengths adds up to 4: it must add up to 9"),
        ({"lengths": LENGTHS[:0]}, "lengths adds up to 0"),
        ({"lengths": torch.tensor([9, 1, -1])}, "lengths holds -1"),
        ({"lengths": torch.tensor([2**62] * 4 + [9])}, f"lengths holds {2**62}"),
        ({"lengths": LENGTHS.float()}, "lengths=.*dtypes"),
        ({"lengths": LENGTHS.tolist()}, "lengths=.*expected a torch.Tensor"),
        ({"lengths": LENGTHS[None]}, "lengths=.*one dimension"),
        ({"lengths": LENGTHS, "size": 5}, "size=5: must be None or 4"),
        ({"index": INDEX, "size": 3}, "index holds 3: .* less than size=3"),
        ({"index": INDEX - 1}, "index holds -1"),
        ({"index": INDEX + 2**32, "size": 4}, f"index holds {2**32}"),
        ({"index": INDEX[1:]}, "index=.*each of the axis's 9 cells"),
        ({"index": INDEX, "size": -1}, "size=-1: must be at least 0"),
        ({"index": INDEX, "dim": 2}, "dim=2: .* 2 dimensions"),
        ({"index": INDEX, "reduce": "amax"}, "reduce='amax': expected one of .*sum"),
        ({"index": INDEX, "input": ROWS.int()}, "input=.*Convert integers"),
        ({"index": INDEX, "input": ROWS.long(), "fill_value": 0.5}, "fill_value=0.5"),
    ],
)
def test_bad_segments(arguments, message, backend):
    with pytest.raises(ArgumentError, match=message):
        P.segment_pool(**{"input": ROWS, "reduce": "mean", **arguments})


def test_a_jagged_tensor_has_its_own_segments():
    x = torch.nested.nested_tensor([ROWS[:2], ROWS[2:]], layout=torch.jagged)
    with pytest.raises(ArgumentError, match=r"lengths=.*must be None for a jagged"):
        P.segment_pool(x, "sum", lengths=LENGTHS)
    with pytest.raises(ArgumentError, match=r"dim=2: .* ragged dimension, 1"):
        P.segment_pool(x, "sum", dim=2)
    x = torch.nested.nested_tensor_from_jagged(ROWS, torch.tensor([0, 4, 10]))
    with pytest.raises(ArgumentError, match="6 cells from cell 4 as its item 1"):
        P.segment_pool(x, "sum")


@pytest.mark.parametrize("case", CALLS)
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_explain(case, device, any_backend):
    name, arguments = CALLS[case]
    arguments = {k: v.to(device) if torch.is_tensor(v) else v for k, v in arguments.items()}
    plan = poolgpu.explain(getattr(P, name), X.to("meta"), **arguments)
    assert plan.output_shape == pool_of(case)(X).shape
    assert plan.backend == ("torch" if any_backend == "auto" else any_backend)
    if any_backend == "triton":
        assert "reduce_bins, " in str(plan) or "reduce_segments, " in str(plan)
    else:
        assert plan.shaders == ("bags",) and plan.workspace_bytes > 0


def test_explain_needs_the_size_of_an_index_without_values():
    with pytest.raises(ArgumentError, match="size=None: must be given"):
        poolgpu.explain(P.segment_pool, ROWS, "sum", index=INDEX.to("meta"))
