"""Global-seed, op-seed and Generator streams advance exactly as in TensorFlow inside cond, while
and Dataset.map, across the point where the code gets hot and across reseeding."""

import json

import numpy as np
import tensorflow as tf

tf.random.set_seed(5)
generator = tf.random.Generator.from_seed(50)


@tf.function
def draw(step):
    first = tf.random.uniform([3], seed=7)
    second = tf.random.normal([5], mean=6.0)
    rare = tf.cond(step % 3 == 0, lambda: tf.random.uniform([], 1.0, 2.0), lambda: 0.5)
    walk = 1.0
    for _ in tf.range(step % 4):
        walk += tf.random.uniform([]) + generator.uniform([])
    generator.normal([2])  # Unused, but it moves the generator on.
    kept = tf.nn.dropout(tf.range(1.0, 17.0), 0.25)
    die = tf.random.uniform([], 0, 1000, tf.int32)
    return tf.stack(
        [first[2], second[4], rare, walk, tf.reduce_sum(kept), tf.cast(die, tf.float32)]
    )


values = []
for event in ("none", "global", "generator", "eager draw", "none"):
    draws = np.array([draw(tf.constant(step)) for step in range(304)], np.float64)
    values += [*draws[0], *draws[-1], *draws.sum(axis=0), int(generator.state[0])]
    if event == "global":
        tf.random.set_seed(6)
    elif event == "generator":
        generator.reset_from_seed(51)
    elif event == "eager draw":
        values += [float(generator.uniform([9])[8]), float(tf.random.uniform([3], seed=7)[0])]


def jitter(index):
    return (
        tf.cast(index, tf.float32) / 320.0 + tf.random.uniform([]) + tf.random.uniform([], seed=2)
    )


dataset = tf.data.Dataset.range(320).map(jitter).batch(32).repeat(2)
for epoch in range(4):
    if epoch == 2:
        tf.random.set_seed(7)
    seen = np.concatenate(list(dataset.as_numpy_iterator())).astype(np.float64)
    values += [seen[0], seen[319], seen[320], seen[-1], seen.sum()]
print(json.dumps({"values": values}))
