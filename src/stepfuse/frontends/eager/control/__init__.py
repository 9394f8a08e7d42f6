"""Python's branches and loops on tensors, as the graph's own."""
