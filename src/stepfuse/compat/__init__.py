"""All that depends on the inside of TensorFlow and Keras: their private names, and our patches."""
