"""Compare one result with its `Answer`."""

import numpy as np
import torch

from tests.oracle.inputs import to_numpy


def rounded(array, dtype):
    """Float64 values after rounding to `dtype`."""
    if dtype == torch.float64:
        return array
    if dtype == torch.float32:
        return array.astype(np.float32).astype(np.float64)
    return to_numpy(torch.from_numpy(np.ascontiguousarray(array)).to(dtype)).reshape(array.shape)


def assert_matches(name, tensor, answer, shape, dtype):
    """`tensor` has the answer's bits, or is one rounding of a number within its error."""
    if (tuple(tensor.shape), tensor.dtype) != (tuple(shape), dtype):
        raise AssertionError(
            f"{name}: got {tuple(tensor.shape)} {tensor.dtype}, expected {tuple(shape)} {dtype}"
        )
    got, want = to_numpy(tensor).ravel(), answer.value.ravel()
    if not dtype.is_floating_point:
        good = got == want
    elif answer.error is None:
        good = (got.view(np.int64) == want.view(np.int64)) | np.isnan(got) & np.isnan(want)
    else:
        error = answer.error.ravel()
        good = (rounded(want - error, dtype) <= got) & (got <= rounded(want + error, dtype))
        good |= np.isinf(error) | np.isnan(got) & np.isnan(want)
    if not good.all():
        first = good.argmin()
        where = tuple(int(i) for i in np.unravel_index(first, shape))
        slack = "" if answer.error is None else f" within {answer.error.ravel()[first]:.2g}"
        raise AssertionError(
            f"{name}: {(~good).sum()} of {good.size} cells are wrong; at {where} "
            f"got {got[first].item()!r}, expected {want[first].item()!r}{slack}"
        )


def assert_format(name, tensor, input, batched):
    """A contiguous input gives a contiguous result, and a channels_last batch keeps its format."""
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(input.dim())
    formats = [torch.contiguous_format] if input.is_contiguous() else []
    if last and tensor.dim() == input.dim() and input.is_contiguous(memory_format=last):
        # An axis of one cell may have any stride, and an unusual one leaves the format open.
        usual = torch.empty(input.shape, device="meta", memory_format=last).stride()
        formats += (
            [last] if batched and input.stride() == usual else [last, torch.contiguous_format]
        )
    if formats and not any(tensor.is_contiguous(memory_format=one) for one in formats):
        raise AssertionError(f"{name}: strides {tensor.stride()} are not those of {formats[0]}")
