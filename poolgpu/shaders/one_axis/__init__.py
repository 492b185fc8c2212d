"""Variants for large windows along one axis, and `separable`, which makes such problems."""
