"""Variants for small windows, whose loads are unrolled and shared among neighbouring results."""
