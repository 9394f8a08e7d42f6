"""A deep, narrow residual net trained briefly in two stages, so tracing outweighs the steps."""

import harness
import keras
import numpy as np

watch = harness.Stopwatch()
keras.utils.set_random_seed(19)
rng = np.random.default_rng(19)
ROWS, SIDE, BLOCKS = 150, 16, 4
kinds = rng.integers(3, size=ROWS)
tiles = rng.normal(size=(ROWS, SIDE, SIDE, 3)).astype("float32")
tiles[np.arange(ROWS), :, :, kinds] += 0.5


def block(tensor):
    inner = tensor
    for layer in (keras.layers.Conv2D(24, 1), keras.layers.DepthwiseConv2D(3, padding="same")):
        inner = keras.layers.ReLU()(keras.layers.BatchNormalization()(layer(inner)))
    return tensor + keras.layers.BatchNormalization()(keras.layers.Conv2D(8, 1)(inner))


picture = keras.Input((SIDE, SIDE, 3))
features = keras.layers.Conv2D(8, 3, strides=2, padding="same")(picture)
for _ in range(BLOCKS):
    features = block(features)
body = keras.Model(picture, keras.layers.GlobalAveragePooling2D()(features))
model = keras.Sequential([keras.Input((SIDE, SIDE, 3)), body, keras.layers.Dense(3, "softmax")])

values = []
for stage, rate in (("head", 1e-2), ("all", 1e-4)):
    body.trainable = stage == "all"
    model.compile(
        keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    history = model.fit(
        tiles,
        kinds,
        epochs=2,
        validation_split=0.2,
        shuffle=False,
        verbose=0,
        callbacks=[watch.callback(keras)],
    ).history
    values += history["loss"] + history["val_loss"]

values += model.predict(tiles[:40], verbose=0).mean(axis=0).tolist()
watch.report(values)
