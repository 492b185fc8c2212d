"""Writes the straight-line WGSL that is too irregular for an `@unroll` loop."""

from poolgpu.shaders._unroll.networks import median_network
from poolgpu.shaders._unroll.program import tree
from poolgpu.shaders._unroll.tiles import Pattern, pattern, results, slab, terms
from poolgpu.shaders._unroll.words import View, load_records, result_words

__all__ = [
    "Pattern",
    "View",
    "load_records",
    "median_network",
    "pattern",
    "result_words",
    "results",
    "slab",
    "terms",
    "tree",
]
