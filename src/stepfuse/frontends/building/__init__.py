"""Builds TensorFlow's graphs, node for node as it does, in less time."""
