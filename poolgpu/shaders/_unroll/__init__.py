"""Works out the straight-line code of the unrolled shaders. The templates write it down."""

from poolgpu.shaders._unroll.networks import median_network
from poolgpu.shaders._unroll.program import Program, names
from poolgpu.shaders._unroll.scans import Block, Scan, scan_tails, scan_windows
from poolgpu.shaders._unroll.tiles import Pattern, pattern, results, slab, terms

__all__ = [
    "Block",
    "Pattern",
    "Program",
    "Scan",
    "median_network",
    "names",
    "pattern",
    "results",
    "scan_tails",
    "scan_windows",
    "slab",
    "terms",
]
