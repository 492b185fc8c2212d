"""Reduces windows a chunk and an axis at a time, for any associative reducer."""
