"""Where windows lie, and which taps they have."""
