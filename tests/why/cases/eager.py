import tensorflow as tf

position = tf.ones(10)
while True:
    position = tf.tanh(position * 0.5 + 1)  # At fault.
