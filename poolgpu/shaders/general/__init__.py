"""Variants that read the window from uniforms, so that a new window compiles nothing."""
