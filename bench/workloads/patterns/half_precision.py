"""The same small sensor classifier under float32, mixed_float16 and mixed_bfloat16."""

import harness
import keras
import numpy as np

watch = harness.Stopwatch()
rng = np.random.default_rng(13)
ROWS, CHANNELS, FAULTS = 8192, 48, 6
signatures = rng.normal(size=(FAULTS, CHANNELS))
faults = rng.integers(FAULTS, size=ROWS)
readings = (signatures[faults] + 2.5 * rng.normal(size=(ROWS, CHANNELS))).astype("float32")


def classifier():
    return keras.Sequential(
        [
            keras.Input((CHANNELS,)),
            keras.layers.Dense(96, activation="relu"),
            keras.layers.LayerNormalization(),
            keras.layers.Dense(48, activation="relu"),
            keras.layers.Dense(FAULTS),
            keras.layers.Activation("softmax", dtype="float32"),
        ]
    )


values = []
for policy in ("float32", "mixed_float16", "mixed_bfloat16"):
    keras.utils.set_random_seed(13)
    keras.mixed_precision.set_global_policy(policy)
    model = classifier()
    model.compile(keras.optimizers.Adam(1e-3), "sparse_categorical_crossentropy")
    history = model.fit(
        readings,
        faults,
        batch_size=32,
        epochs=3,
        shuffle=False,
        verbose=0,
        callbacks=[watch.callback(keras)],
    )
    # Sixteen-bit rounding allows agreement to about two digits.
    values.append(round(history.history["loss"][-1], 2))

watch.report(values)
