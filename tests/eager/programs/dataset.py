"""A custom loop over a Dataset, with an optimizer and metrics."""

import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(2)
features = np.random.rand(128, 6, 2).astype("float32")
labels = (features[:, 0, 0] * 3).astype("int64")
dataset = tf.data.Dataset.from_tensor_slices((features, labels)).shuffle(400).batch(16)


class Classifier(keras.Model):
    def __init__(self):
        super().__init__()
        self.flatten, self.norm = keras.layers.Flatten(), keras.layers.LayerNormalization()
        self.blocks = [keras.layers.Dense(12, activation="gelu") for _ in range(2)]
        self.out = keras.layers.Dense(3, activation="softmax")

    def call(self, inputs):
        h = self.flatten(inputs)
        for block in self.blocks:
            h = h + block(self.norm(h))
        return self.out(h)


def main():
    model, optimizer = Classifier(), keras.optimizers.AdamW(1e-2)
    loss_fn = keras.losses.SparseCategoricalCrossentropy()
    accuracy, average = keras.metrics.SparseCategoricalAccuracy(), keras.metrics.Mean()
    values = []
    for epoch in range(3):
        optimizer.learning_rate = 1e-2 / (1 + epoch)
        for step, (x, y) in enumerate(dataset):
            with tf.GradientTape() as tape:
                predictions = model(x, training=True)
                loss = loss_fn(y, predictions)
            gradients = tape.gradient(loss, model.trainable_weights)
            optimizer.apply(gradients, model.trainable_weights)
            accuracy.update_state(y, predictions)
            average(loss)
            if step % 20 == 0:
                print(f"step {step}: {loss:.1f}")
        values += [float(accuracy.result()), float(average.result())]
        accuracy.reset_state()
    return values


seen = main()
