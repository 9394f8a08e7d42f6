"""Matches shoppers to goods: string ids, large batches, few steps, top-k recall in the step."""

import harness
import keras
import numpy as np
import tensorflow as tf

watch = harness.Stopwatch()
keras.utils.set_random_seed(17)
rng = np.random.default_rng(17)
SHOPPERS, GOODS, BATCH, STEPS = 800, 2000, 4096, 28
shopper_names = [f"s{number}" for number in range(SHOPPERS)]
good_names = [f"g{number}" for number in range(GOODS)]
shopper_row = keras.layers.StringLookup(vocabulary=shopper_names, num_oov_indices=0)
good_row = keras.layers.StringLookup(vocabulary=good_names, num_oov_indices=0)
tastes = tf.Variable(0.1 * rng.normal(size=(SHOPPERS, 32)), dtype=tf.float32)
traits = tf.Variable(0.1 * rng.normal(size=(GOODS, 32)), dtype=tf.float32)
optimizer = keras.optimizers.Adagrad(0.1)


@tf.function
def step(shoppers, goods):
    bought = good_row(goods)
    with tf.GradientTape() as tape:
        wishes = tf.gather(tastes, shopper_row(shoppers))
        within_batch = tf.matmul(wishes, tf.gather(traits, bought), transpose_b=True)
        loss = tf.reduce_sum(
            tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(BATCH), within_batch)
        )
    best = tf.math.top_k(tf.matmul(wishes, traits, transpose_b=True), k=100).indices
    hits = tf.reduce_any(tf.cast(best, tf.int64) == bought[:, None], axis=1)
    optimizer.apply_gradients(zip(tape.gradient(loss, [tastes, traits]), [tastes, traits]))
    return loss / BATCH, tf.reduce_mean(tf.cast(hits, tf.float32))


values = []
for _ in range(STEPS):
    watch.begin_epoch()
    who = rng.integers(SHOPPERS, size=BATCH)
    what = (3 * who + rng.geometric(0.05, size=BATCH)) % GOODS
    loss, recall = step(
        tf.constant(np.array(shopper_names)[who]), tf.constant(np.array(good_names)[what])
    )
    values += [float(loss), round(float(recall), 2)]
    watch.end_epoch()
watch.report(values[-8:])
