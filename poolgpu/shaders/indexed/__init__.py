"""Variants that find their cells by an index or a list, and those that only copy."""
