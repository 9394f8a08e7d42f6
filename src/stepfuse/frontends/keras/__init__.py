"""Keras's `fit`, `evaluate`, `predict` and `*_on_batch`, with Keras's own loops left in place.

`keras3` and `keras2` each hold the hooks of one version. The other modules serve both.
"""
