"""The benchmark: workloads from real models, checked and then timed against peers."""
