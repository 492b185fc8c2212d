"""Variants for medians, quantiles and modes."""
