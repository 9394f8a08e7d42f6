import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
weight = tf.Variable(1.0)
rows = tf.random.uniform([300])
total = tf.scan(lambda total, row: total * weight + row, rows)[-1]  # At fault.
update = tf.train.GradientDescentOptimizer(1e-9).minimize(total)
with tf.Session() as session:
    session.run(weight.initializer)
    while True:
        session.run(update)
