"""Rewrites an `Op` as torch's own ops, so that an exported model needs no poolgpu.

`lowering.py` maps each op to a function in its reducer's file. Those files, and `traversal.py` and
`windows.py` below them, serve every tool, which sets their rules:

- TorchScript compiles them, so they keep to its subset of Python. Each function takes an
  argument, if only `_`, since `quantize_jit` crashes on one that takes none.
- A size may be symbolic, or a tensor of `torch.jit.trace`. They branch on it only if `is_fixed`,
  and never divide a negative one, which the older ONNX exporter would round toward 0.
- A program may go on to ONNX later. So they use no argument that an exporter drops, such as
  `divisor_override`.

`rules.py` lists what a recorded model checks each time that it runs, and `guards.py` records that.
"""

from poolgpu._export import bags  # noqa: F401 (it registers its ops with `lowering`)
from poolgpu._export.lowering import lower
from poolgpu._platform.recorders import exporting

__all__ = ["exporting", "lower"]
