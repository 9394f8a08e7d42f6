import tensorflow as tf


@tf.function
def step(matrix):
    return tf.matmul(matrix, matrix)  # At fault.


matrix = tf.ones((800, 800))
while True:
    step(matrix)
