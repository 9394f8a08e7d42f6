import tensorflow as tf


@tf.function
def doubled(values):
    result = tf.zeros_like(values)
    for at in tf.range(300):  # At fault.
        result = tf.tensor_scatter_nd_update(result, [[at]], [2 * tf.gather(values, at)])
    return result


while True:
    doubled(tf.ones(300))
