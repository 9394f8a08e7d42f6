"""Runs each line once, so that nothing is worth compiling. The whole run is what counts."""

import json

import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(1)])
model.compile("adam", "mse")
rows = np.ones((8, 4), "float32")
model.fit(rows, rows[:, :1], verbose=0)
predicted = model.predict(rows, verbose=0)
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(tf.function(lambda x: x * 2)(model(rows)))
slope = tape.gradient(loss, model.trainable_weights)[0]
print(json.dumps({"values": [float(predicted.sum()), float(loss), float(tf.reduce_sum(slope))]}))
