"""Converts part of a TensorFlow 1 graph, with its control flow, into a function."""
