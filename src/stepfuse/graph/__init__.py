"""TensorFlow graphs: reading them, writing them as graph text, and splitting them."""
