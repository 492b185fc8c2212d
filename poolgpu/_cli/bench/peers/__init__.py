"""The other libraries that poolgpu is timed against."""
