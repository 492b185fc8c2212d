"""What TorchScript compiles in place of each public function. It can go when torch drops that."""
