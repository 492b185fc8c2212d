"""Calls for mypy to check. Nothing runs them.

Each right call has its exact result type. Each wrong one ignores the error that it must cause, and
mypy reports an ignore that is not needed.
"""

from typing import Any, assert_type

import numpy as np
import torch
from torch import Tensor

import poolgpu
from poolgpu import DeviceTensor, nn, onnx
from poolgpu import functional as P

Pair = tuple[Tensor, Tensor]


def results_of_functions(x: Tensor, weight: torch.nn.Parameter, flag: bool, size: Any) -> None:
    assert_type(P.avg_pool2d(x, 3, 2, "same", padding_mode="reflect"), Tensor)
    assert_type(P.avg_pool2d(weight, (3, np.int64(2)), padding=((0, 1), 1)), Tensor)
    assert_type(P.max_pool2d(x, 2), Tensor)
    assert_type(P.max_pool2d(x, size), Tensor)
    assert_type(P.max_pool2d(x, 2, return_indices=False), Tensor)
    assert_type(P.max_pool2d(x, 2, return_indices=True), Pair)
    assert_type(P.max_pool2d(x, 2, 2, 0, 1, False, True), Pair)
    assert_type(P.max_pool2d(x, 2, return_indices=flag), Tensor | Pair)
    assert_type(P.max_pool2d_with_indices(x, 2), Pair)
    assert_type(P.adaptive_max_pool2d(x, (None, 2), True), Pair)
    assert_type(P.maxpool2di(x, kernelSizes=[2, 2]), Pair)
    assert_type(P.median_pool(x, dim=1, return_indices=True), Pair)
    assert_type(P.quantile_pool(x, 0.5, 3, interpolation="lower"), Tensor)
    assert_type(P.segment_pool(x, "mean", index=x), Tensor)


def results_of_modules(x: Tensor, flag: bool, unknown: nn.MaxPool2d) -> None:
    assert_type(nn.AvgPool2d(3, padding="same")(x, mask=x), Tensor)
    assert_type(nn.MaxPool2d(2)(x), Tensor)
    assert_type(nn.MaxPool2d(2, 2, 0, 1, True)(x), Pair)
    assert_type(nn.GlobalMaxPool(return_indices=True).forward(x), Pair)
    assert_type(nn.MinPool(return_indices=flag)(x), Tensor | Pair)
    assert_type(nn.RoIPool(2, 1.0)(x, [x]), Tensor)
    unknown(x).relu()
    torchs: torch.nn.MaxPool2d = nn.MaxPool2d(2)
    torch.nn.Sequential(torchs, nn.GeM())


def results_are_of_the_inputs_kind(x: Tensor, array: np.ndarray) -> None:
    resident = poolgpu.to_device(x)
    assert_type(P.avg_pool2d(resident, 2, mask=resident), DeviceTensor)
    assert_type(P.max_pool(resident, return_indices=True), tuple[DeviceTensor, DeviceTensor])
    assert_type(nn.MaxUnpool2d(2)(resident, resident), DeviceTensor)
    assert_type(onnx.max_pool(x, kernel_shape=[2], return_indices=True), Pair)
    assert_type(onnx.average_pool(array, kernel_shape=[2], auto_pad="SAME_LOWER"), np.ndarray)


def misspelt_modes(x: Tensor) -> None:
    P.avg_pool2d(x, 3, padding_mode="reflct")  # type: ignore[arg-type]
    P.avg_pool2d(x, 3, padding="full")  # type: ignore[arg-type]
    P.max_pool2d(x, 3, 1, "Same")  # type: ignore[arg-type]
    P.blur_pool(x, padding_mode="edge")  # type: ignore[arg-type]
    P.quantile_pool(x, 0.5, interpolation="cubic")  # type: ignore[arg-type]
    P.segment_pool(x, "amax", index=x)  # type: ignore[call-overload]
    nn.SumPool(3, padding_mode="wrap")  # type: ignore[arg-type]
    onnx.lp_pool(x, kernel_shape=[2], auto_pad="SAME")  # type: ignore[arg-type]
    onnx.roi_align(x, x, x, mode="mean")  # type: ignore[arg-type]
    onnx.roi_align(x, x, x, coordinate_transformation_mode="half")  # type: ignore[arg-type]
    poolgpu.backend("vulkan")  # type: ignore[arg-type]


def wrong_arguments(x: Tensor, array: np.ndarray) -> None:
    P.avg_pool2d(x, 3, padding_mod="reflect")  # type: ignore[call-arg]
    P.avg_pool1d(x, 3, divisor_override=2)  # type: ignore[call-arg]
    P.avgpool2d(x, 3, dim=1)  # type: ignore[call-arg]
    P.avg_pool2d(x, 2.0)  # type: ignore[arg-type]
    P.avg_pool2d(array, 2)  # type: ignore[type-var]
    nn.AdaptiveAvgPool2d(1, mask=x)  # type: ignore[call-arg]
    nn.GeM()(x, weights=x)  # type: ignore[call-arg]
    onnx.average_pool(x)  # type: ignore[call-arg]
