"""The kernels that bring the cells of each window to a reducer."""
