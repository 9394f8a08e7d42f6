"""TensorFlow graphs: reading them, writing them as graph text, and building new functions."""
