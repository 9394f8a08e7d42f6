"""Traces statements into a graph, by interpreting the user's code."""
