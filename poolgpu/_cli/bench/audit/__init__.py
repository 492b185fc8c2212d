"""`bench audit`: random calls that torch or torchvision has too, each timed beside it."""
