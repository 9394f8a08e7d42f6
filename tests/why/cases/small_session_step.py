import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
weight = tf.Variable(1.0)
update = tf.train.GradientDescentOptimizer(0.1).minimize(weight * weight)
with tf.Session() as session:
    session.run(weight.initializer)
    while True:
        session.run(update)  # At fault.
