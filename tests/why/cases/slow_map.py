import tensorflow as tf


def smoothed(value):
    return tf.while_loop(lambda i, _: i < 500, lambda i, v: (i + 1, tf.sin(v)), (0, value))[1]


@tf.function
def step(iterator):
    return tf.reduce_sum(next(iterator))


data = tf.data.Dataset.range(1 << 40).map(lambda index: tf.cast(index, tf.float32))
data = data.shuffle(4)
data = data.map(smoothed)  # At fault.
iterator = iter(data.batch(16))
while True:
    step(iterator)
