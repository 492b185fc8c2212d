"""Carries any `Op` through autograd, vmap, compile and export to an engine."""
