"""A callback that keeps pruned weights at zero, by get_weights and set_weights at each batch."""

import harness
import keras
import numpy as np

watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
x = np.random.randn(8000, 30).astype("float32")
y = (x[:, 0] * x[:, 1] > 0).astype("float32")
model = keras.Sequential(
    [keras.Input((30,))]
    + [keras.layers.Dense(48, "relu") for _ in range(3)]
    + [keras.layers.Dense(1, "sigmoid")]
)
keep = [(np.random.rand(*w.shape) < 0.7).astype("float32") for w in model.get_weights()]


class Prune(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        weights = self.model.get_weights()
        self.model.set_weights([w * k for w, k in zip(weights, keep)])


model.compile("adam", "binary_crossentropy")
history = model.fit(
    x, y, epochs=5, shuffle=False, verbose=0, callbacks=[Prune(), watch.callback(keras)]
)
watch.report(history.history["loss"])
