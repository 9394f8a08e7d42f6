"""NaN, infinity, huge logits and denormals reach a function that got hot on tame data;
long float32 sums stay accurate and negative operands floor as they do in Python."""

import json
import math

import numpy as np
import tensorflow as tf


@tf.function
def probe(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        guarded = tf.where(x > 0.0, tf.sqrt(x), 0.0)
    elementwise = [tf.maximum(x, 0.5), tf.nn.relu(x), guarded, tape.gradient(guarded, x), x * 0.0]
    elementwise += [x - x, tf.sigmoid(x), tf.tanh(x), tf.nn.softplus(x), tf.nn.log_softmax(x)]
    elementwise += [tf.cast(tf.not_equal(x, x), tf.float32), x // 0.75, x % -0.75]
    # Softmax of NaN or +inf differs between TensorFlow's own kernels, so those are masked out.
    elementwise.append(tf.nn.softmax(tf.where(x < np.inf, x, -np.inf)))
    loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=1, logits=x)
    return [*elementwise, tf.reduce_max(x), tf.argmax(x), tf.reduce_logsumexp(x), loss]


@tf.function
def shrink(x, factor):
    return tf.math.log(x * factor)


@tf.function
def long_sums(x):
    return tf.reduce_sum(x), tf.reduce_mean(x * x), tf.math.reduce_std(x + 100.0)


def plain(tensors):
    numbers = [number for t in tensors for number in np.ravel(t).tolist()]
    return [number if math.isfinite(number) else str(number) for number in numbers]


tame = tf.constant([0.25, -1.0, 2.0, 1.0])
values = []
for edge in (
    [1.0, np.nan, -2.0, 3.0],
    [np.inf, 1.0, -np.inf, 0.0],
    [9e3, -9e3, 8999.0, 200.0],
    tame,
):
    for _ in range(300):
        probe(tame)
    values += plain(probe(tf.constant(edge)))

for factor in (1e-20, 1.0):
    for _ in range(300):
        shrink(tf.constant([1e-20, 1e-10]), tf.constant(0.5))
    values += plain([shrink(tf.constant([1e-20, 1e-10]), tf.constant(factor))])

wave = tf.constant(np.random.default_rng(4).uniform(0.0, 1.0, 1 << 19), tf.float32)
for data in (wave, tf.fill([1 << 19], 0.1), wave):
    for _ in range(300 if data is wave else 1):
        sums = long_sums(data)
    values += plain(sums if data is wave else sums[:2])
print(json.dumps({"values": values}))
