"""Calls of a `tf.function` from Python."""
