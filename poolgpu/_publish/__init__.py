"""Turns a function as it is written into a public one, with its name, signature and docstring."""
