"""What a trace assumes about Python values, and the code that checks it on each call."""
