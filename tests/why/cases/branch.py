import tensorflow as tf

scale = tf.Variable(1.0)


@tf.function
def one_row(row):
    if row[0] > 0:  # At fault.
        return tf.tanh(row * scale) * row + tf.sin(row)
    return row - scale


@tf.function
def slope(rows):
    with tf.GradientTape() as tape:
        total = tf.add_n([one_row(row) for row in tf.unstack(rows)])
    return tape.gradient(total, scale)


rows = tf.random.normal((32, 4))
while True:
    slope(rows)
