"""Checks each result, and times whatever is right."""
