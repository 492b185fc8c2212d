"""ONNX's pooling operators, with ONNX's names and defaults, on tensors and numpy arrays."""

from poolgpu.onnx._nodes import reference_ops, run_node
from poolgpu.onnx._operators import (
    average_pool,
    global_average_pool,
    global_lp_pool,
    global_max_pool,
    lp_pool,
    max_pool,
    max_unpool,
)
from poolgpu.onnx._regions import max_roi_pool, roi_align

__all__ = [
    "average_pool",
    "global_average_pool",
    "global_lp_pool",
    "global_max_pool",
    "lp_pool",
    "max_pool",
    "max_roi_pool",
    "max_unpool",
    "reference_ops",
    "roi_align",
    "run_node",
]
