"""A small regressor fed from CSV shards and then from TFRecords, parsed one row at a time."""

import tempfile
from pathlib import Path

import harness
import keras
import numpy as np
import tensorflow as tf

watch = harness.Stopwatch()
keras.utils.set_random_seed(5)
rng = np.random.default_rng(5)
WIDTH, SHARDS, PER_SHARD = 10, 4, 2000
truth = rng.normal(size=WIDTH)
folder = tempfile.TemporaryDirectory()
for shard in range(SHARDS):
    readings = rng.normal(size=(PER_SHARD, WIDTH))
    rows = np.column_stack([readings, np.tanh(readings @ truth)])
    np.savetxt(Path(folder.name, f"{shard}.csv"), rows, delimiter=",", fmt="%.5f")
    with tf.io.TFRecordWriter(f"{folder.name}/{shard}.rec") as writer:
        for row in rows:
            message = tf.train.Example()
            message.features.feature["row"].float_list.value.extend(row)
            writer.write(message.SerializeToString())


def from_line(line):
    cells = tf.stack(tf.io.decode_csv(line, [0.0] * (WIDTH + 1)))
    return cells[:-1], cells[-1]


def from_record(record):
    cells = tf.io.parse_single_example(
        record, {"row": tf.io.FixedLenFeature([WIDTH + 1], tf.float32)}
    )
    return cells["row"][:-1], cells["row"][-1]


values = []
for suffix, reader, parse in [
    ("csv", tf.data.TextLineDataset, from_line),
    ("rec", tf.data.TFRecordDataset, from_record),
]:
    paths = tf.data.Dataset.from_tensor_slices(
        [f"{folder.name}/{i}.{suffix}" for i in range(SHARDS)]
    )
    data = paths.interleave(reader, cycle_length=SHARDS).map(
        parse, num_parallel_calls=tf.data.AUTOTUNE
    )
    data = data.shuffle(2000, seed=2).batch(32).prefetch(1)
    model = keras.Sequential(
        [keras.Input((WIDTH,)), keras.layers.Dense(24, "relu"), keras.layers.Dense(1)]
    )
    model.compile("adam", "mse")
    values += model.fit(
        data, epochs=5, shuffle=False, verbose=0, callbacks=[watch.callback(keras)]
    ).history["loss"]
watch.report(values)
