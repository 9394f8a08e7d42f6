import tensorflow as tf

while True:
    tf.function(lambda values: values + 1)(tf.ones(3))  # At fault.
