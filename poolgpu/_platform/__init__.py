"""What poolgpu knows of torch, its devices and the system. Nothing here is about pooling ops."""
