"""`python -m poolgpu tune`: measures the adapter, and stores its profile."""
