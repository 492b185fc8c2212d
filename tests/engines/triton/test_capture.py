"""Boxes, segments and unpooling in a CUDA graph, with a capture that is only pretended."""

import contextlib
import math
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

from poolgpu import ArgumentError, DeviceError, backend, onnx
from poolgpu import functional as P
from poolgpu._engines.tensor import engine, strategy
from poolgpu._ops import unpooling
from poolgpu._ops.bags import ops
from tests.engines.triton.interpreter import on_triton
from tests.functional.regions.support import images, value_and_gradient

_READS = "cpu item tolist numpy __bool__ __int__ __float__ __index__ nonzero unique bincount"


@contextlib.contextmanager
def counting_waits():
    """Lists the reads of tensors, but for those of a copy that the host has already."""
    waits, copies = [], set()

    def counted(name, method):
        def read(x, *arguments, **keywords):
            if not copies:
                waits.append(name)
            copies.update([name] * (name == "cpu"))
            return method(x, *arguments, **keywords)

        return read

    def checked(op, *arguments, check=ops.BagOp.check):
        try:
            return check(op, *arguments)
        finally:
            copies.clear()

    with contextlib.ExitStack() as patches:
        for name in _READS.split():
            read = counted(name, getattr(torch.Tensor, name))
            patches.enter_context(mock.patch.object(torch.Tensor, name, read))
        patches.enter_context(mock.patch.object(ops.BagOp, "check", checked))
        yield waits


@contextlib.contextmanager
def as_on_cuda(is_capturing):
    with (
        mock.patch.object(torch.Tensor, "is_cuda", True),
        mock.patch.object(torch.cuda, "is_current_stream_capturing", lambda: is_capturing),
        mock.patch.object(strategy, "CPU", strategy.ACCELERATOR),
        mock.patch.object(engine, "trusts", lambda *_: False),
    ):
        yield


def _jagged(x, lengths):
    offsets = torch.tensor([0, 2, 5])
    return P.segment_pool(torch.nested.nested_tensor_from_jagged(x, offsets, lengths), "mean")


def _onnx_max(x, image):
    return onnx.roi_align(x, torch.tensor([[0.0, 0, 2, 2]]), image, mode="max")


IMAGE, ROWS, BOX = images(shape=(1, 2, 3, 3)), images(shape=(5, 2)), [0.0, 0, 0, 2, 2]
CALLS = {
    "roi_align": (
        lambda x, boxes: P.roi_align(x, boxes, 1),
        IMAGE,
        [[BOX], [[1e9, 0, 0, 2, 2]], [[0, 0, math.nan, 2, math.inf]]],
    ),
    "roi_pool": (
        lambda x, boxes: P.roi_pool(x, boxes, 1),
        IMAGE,
        [[BOX], [[-1.0, 0, 0, 2, 2]], [[0.5, 0, 0, 2, 2]], [[0, -math.inf, 0, 2, 2]]],
    ),
    "onnx max": (_onnx_max, IMAGE, [[0], [1]]),
    "lengths": (
        lambda x, lengths: P.segment_pool(x, "max", lengths=lengths),
        ROWS,
        [[2, 3], [2, 2], [-1, 6], [2**40, 5 - 2**40]],
    ),
    "index": (
        lambda x, index: P.segment_pool(x, "mean", index=index, size=2),
        ROWS,
        [[0, 1, 1, 0, 1], [0, 2, 1, 0, 1], [-1, 2**32, 1, 0, 2**31]],
    ),
    "jagged": (_jagged, ROWS, [[2, 1], [2, 4], [-1, 2**62]]),
    "unpool": (
        lambda x, indices: P.max_unpool1d(x, indices, 2),
        ROWS[:1],
        [[[0, 3]], [[0, 4]], [[-1, 2]]],
    ),
}
"""Each call, its input, and then good places before some bad ones."""
each_call = pytest.mark.parametrize(("pool", "x", "places"), CALLS.values(), ids=CALLS)


@each_call
def test_a_capture_reads_nothing_on_the_host_and_an_eager_call_waits_once(pool, x, places):
    good, results = torch.tensor(places[0]), []
    for is_capturing in True, False:
        with on_triton(), as_on_cuda(is_capturing), counting_waits() as waits:
            results.append(value_and_gradient(lambda x: pool(x, good), x))
        assert len(waits) == (not is_capturing), waits
    assert_close(*results, rtol=0, atol=0)


def test_integers_are_captured_too():
    with on_triton(), as_on_cuda(True), counting_waits() as waits:
        y = P.segment_pool(torch.arange(5), "mean", lengths=torch.tensor([2, 3]))
    assert not waits and y.tolist() == [0, 3]


def test_what_cannot_be_captured_says_so():
    index = torch.tensor([0, 1, 1, 0, 1])
    with as_on_cuda(True), backend("torch"):
        with pytest.raises(ArgumentError, match=r"size=None: must be given .* CUDA graph"):
            P.segment_pool(ROWS, "sum", index=index)
        with pytest.raises(DeviceError, match="only in Triton's kernels"):
            P.segment_pool(ROWS, "sum", index=index, size=2)


@each_call
def test_bad_places_fail_on_the_device_in_a_capture_and_are_refused_otherwise(pool, x, places):
    for bad in map(torch.tensor, places[1:]):
        with on_triton():
            with as_on_cuda(True), pytest.raises((IndexError, RuntimeError), match=r"(?i)out of"):
                pool(x, bad)
            with as_on_cuda(False), pytest.raises(ArgumentError):
                pool(x, bad)


@each_call
def test_kernels_that_run_after_that_failure_stay_in_bounds(pool, x, places):
    """`on_triton` fails a launch that leaves its tensors."""
    with (
        mock.patch.object(ops, "assert_on_device") as bags,
        mock.patch.object(unpooling, "assert_on_device", bags),
        on_triton(),
        as_on_cuda(True),
    ):
        for bad in map(torch.tensor, places[1:]):
            assert value_and_gradient(lambda x, bad=bad: pool(x, bad), x)[1].shape == x.shape
            assert bags.call_args.args[0].any()
