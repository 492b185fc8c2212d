"""One small call of each kind, for the features that every function must have."""

from tests.oracle import Call, Exponent, Given, Indices, Mask, Samples

SHAPE = (2, 3, 9, 11)
CROSS = Given((3, 3), (0, 1, 0, 1, 1, 1, 0, 1, 0))
_WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}
_INDICES = {"return_indices": True}
_UNPOOL = {"indices": Indices(), "kernel_size": 2}
_FRACTIONAL = {"kernel_size": 3, "output_size": 5, "_random_samples": Samples()}

CALLS = {
    "avg": Call("avg_pool2d", SHAPE, _WINDOW | {"count_include_pad": False}),
    "avg int64": Call("avg_pool2d", SHAPE, _WINDOW | {"count_include_pad": False}, "int64"),
    "avg masked": Call("avg_pool2d", SHAPE, _WINDOW | {"mask": Mask((3, 1, 11), "float32")}),
    "avg constant": Call(
        "avg_pool2d",
        (2, 3, 10, 12),
        _WINDOW | {"padding_mode": "constant", "padding_value": 2, "ceil_mode": True},
    ),
    "sum circular": Call("sum_pool2d", SHAPE, _WINDOW | {"padding_mode": "circular"}),
    "max": Call("max_pool2d", SHAPE, _WINDOW | _INDICES),
    "max channels_last": Call("max_pool2d", SHAPE, _WINDOW | _INDICES, layout="channels_last"),
    "max permuted": Call("max_pool2d", SHAPE, _WINDOW, layout="permuted"),
    "max furnace": Call("maxpool2di", SHAPE[1:], {"kernelSize": 2}, layout="sliced"),
    "min half": Call("min_pool2d", SHAPE, _WINDOW, "float16"),
    "lp": Call("lp_pool2d", SHAPE, _WINDOW | {"norm_type": 2}),
    "median": Call("median_pool2d", SHAPE, _WINDOW),
    "quantile": Call("quantile_pool", SHAPE, _WINDOW | {"q": 0.3, "mask": Mask((9, 11))}),
    "mode along an axis": Call("mode_pool", SHAPE, _WINDOW | _INDICES | {"dim": 1}, "uint8"),
    "std filled": Call("std_pool", SHAPE, _WINDOW | {"min_count": 5, "fill_value": -1}),
    "logsumexp half": Call("logsumexp_pool", SHAPE, _WINDOW, "bfloat16"),
    "max footprint": Call("max_pool", SHAPE, _WINDOW | _INDICES | {"footprint": CROSS}),
    "sum bool": Call("sum_pool", SHAPE, _WINDOW | {"dim": (1, 2)}, "bool"),
    "blur": Call("blur_pool", SHAPE, {}),
    "adaptive avg": Call("adaptive_avg_pool2d", SHAPE, {"output_size": (4, 7)}),
    "adaptive max": Call("adaptive_max_pool2d", SHAPE, {"output_size": (4, 7)} | _INDICES),
    "fractional": Call("fractional_max_pool2d", SHAPE, _FRACTIONAL | _INDICES),
    "unpool": Call("max_unpool2d", SHAPE, _UNPOOL),
    "unpool channels_last": Call("max_unpool2d", SHAPE, _UNPOOL, layout="channels_last"),
    "global avg": Call("global_avg_pool", SHAPE, {"keepdim": False}),
    "global max over channels": Call("global_max_pool", SHAPE, {"dim": 1}),
    "global lp half": Call("global_lp_pool", SHAPE, {}, "bfloat16"),
    "gem": Call("gem_pool", SHAPE, {"p": Exponent((3,))}),
    "onnx max": Call("onnx.max_pool", SHAPE, {"kernel_shape": [3, 3]} | _INDICES),
    "onnx unpool": Call("onnx.max_unpool", SHAPE, {"indices": Indices(), "kernel_shape": [2, 2]}),
}
