"""Reads each spelling's arguments into an `Op`, or refuses them."""
