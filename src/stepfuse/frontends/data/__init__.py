"""tf.data: native map functions, and iterators that make their batches without it."""
