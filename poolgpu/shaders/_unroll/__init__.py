"""Writes the straight-line WGSL that is too irregular for an `@unroll` loop."""
