"""Variants that add each window's value to its winner: the backward of max, min and median."""
