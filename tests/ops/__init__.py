"""Every lowered op, against TensorFlow. Each module here but the tests is a table of cases."""
