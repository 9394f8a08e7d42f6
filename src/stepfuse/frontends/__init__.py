"""The routes by which a script reaches TensorFlow. Each finds work for the JIT compiler."""
