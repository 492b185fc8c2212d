"""Rewrites an `Op` as torch's own ops, so that an exported model runs without poolgpu.

While `torch.export`, `torch.jit.trace` or an ONNX exporter records a model, dispatch gives each op
to `lower` and not to an engine. The tool then records the ordinary torch ops that `lower` runs:

1. `lowering.py` finds the op in `LOWERINGS`, and restates its `Window` as `Windows`, whose sizes
   are those of the input at run time. An op that has no lowering is refused by name.
2. The reducer's file computes it. A call that is one of torch's pooling ops becomes that op
   (`aten.py`). Any other pads its input (`windows.py`) and reduces it in parts (`traversal.py`).
3. `rules.py` lists what the model checks on each run, and `guards.py` records those checks.

`torch.jit.script` compiles source and runs no call, so it never reaches `lower`. `torchscript/`
gives it a version of each public function that goes from `_checks` straight to step 2.

The files of step 2 serve every tool, which sets their rules:

- They keep to TorchScript's subset of Python, except `bags.py`. Each function takes an argument,
  if only `_`, since `quantize_jit` crashes on one that takes none.
- A size may be a `SymInt` or a tensor of a trace. They branch on it only if it `is_fixed`, and
  never divide a negative one, which the older ONNX exporter would round toward 0.
- A program may go on to ONNX later. So they use no argument that an exporter drops, such as
  `divisor_override`, and make their constants with `number`.
"""

from poolgpu._export.lowering import lower

__all__ = ["lower"]
