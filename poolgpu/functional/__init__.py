"""Pooling functions, in Furnace's spelling and in torch's.

Average, max, Lp, min, sum and median pooling share these options beyond torch:

- `padding`: also `"same"`, `"valid"`, or a `(begin, end)` pair for each axis;
- `padding_mode`, `padding_value`: fill the padding as `torch.nn.functional.pad` does;
- `dilation`: the step between a window's cells;
- `mask`: only the cells where it is nonzero count;
- `exact_fit`: refuse windows that do not tile the padded input.
"""

from poolgpu.functional._adaptive import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool1d_with_indices,
    adaptive_max_pool2d,
    adaptive_max_pool2d_with_indices,
    adaptive_max_pool3d,
    adaptive_max_pool3d_with_indices,
)
from poolgpu.functional._avg import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    sum_pool1d,
    sum_pool2d,
    sum_pool3d,
)
from poolgpu.functional._fractional import (
    fractional_max_pool2d,
    fractional_max_pool2d_with_indices,
    fractional_max_pool3d,
    fractional_max_pool3d_with_indices,
)
from poolgpu.functional._furnace_avg import avgpool, avgpool1d, avgpool2d, avgpool3d
from poolgpu.functional._furnace_lp import lppool, lppool1d, lppool2d, lppool3d
from poolgpu.functional._furnace_max import (
    maxpool,
    maxpool1d,
    maxpool1di,
    maxpool2d,
    maxpool2di,
    maxpool3d,
    maxpool3di,
)
from poolgpu.functional._global import gem_pool, global_avg_pool, global_lp_pool, global_max_pool
from poolgpu.functional._lp import lp_pool1d, lp_pool2d, lp_pool3d
from poolgpu.functional._max import (
    max_pool1d,
    max_pool1d_with_indices,
    max_pool2d,
    max_pool2d_with_indices,
    max_pool3d,
    max_pool3d_with_indices,
)
from poolgpu.functional._order import (
    median_pool1d,
    median_pool2d,
    median_pool3d,
    min_pool1d,
    min_pool2d,
    min_pool3d,
)
from poolgpu.functional._unpool import (
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
    maxunpool1d,
    maxunpool2d,
    maxunpool3d,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_with_indices",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "avgpool",
    "avgpool1d",
    "avgpool2d",
    "avgpool3d",
    "fractional_max_pool2d",
    "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices",
    "gem_pool",
    "global_avg_pool",
    "global_lp_pool",
    "global_max_pool",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "lppool",
    "lppool1d",
    "lppool2d",
    "lppool3d",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_with_indices",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "maxpool",
    "maxpool1d",
    "maxpool1di",
    "maxpool2d",
    "maxpool2di",
    "maxpool3d",
    "maxpool3di",
    "maxunpool1d",
    "maxunpool2d",
    "maxunpool3d",
    "median_pool1d",
    "median_pool2d",
    "median_pool3d",
    "min_pool1d",
    "min_pool2d",
    "min_pool3d",
    "sum_pool1d",
    "sum_pool2d",
    "sum_pool3d",
]
