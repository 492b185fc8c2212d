"""The variant for large footprints."""
