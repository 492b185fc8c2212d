"""The primitives, with their derivatives and batching rules."""
