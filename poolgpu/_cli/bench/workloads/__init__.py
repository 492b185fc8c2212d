"""What is timed: the table of workloads, their calls, their inputs and their references."""
