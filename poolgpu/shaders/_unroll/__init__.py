"""Writes the straight-line WGSL that is too irregular for an `@unroll` loop."""

from poolgpu.shaders._unroll.program import tree
from poolgpu.shaders._unroll.tiles import Pattern, pattern, results, slab
from poolgpu.shaders._unroll.words import View, load_records, result_words

__all__ = [
    "Pattern",
    "View",
    "load_records",
    "pattern",
    "result_words",
    "results",
    "slab",
    "tree",
]
