"""`stepfuse why`: watches a script on stock TensorFlow, and says which lines make it slow."""
