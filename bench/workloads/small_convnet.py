"""Two convolutions with batch normalization and L2, on Fashion-MNIST. Reports test accuracy."""

import harness
import keras

STEPS, BATCH = 375, 64
layers = keras.layers
keras.utils.set_random_seed(0)


def block(width):
    penalty = keras.regularizers.L2(1e-4)
    return [
        layers.Conv2D(width, 3, padding="same", use_bias=False, kernel_regularizer=penalty),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(),
        layers.MaxPooling2D(),
    ]


model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        layers.Rescaling(1 / 255),
        *block(16),
        *block(32),
        layers.Flatten(),
        layers.Dense(10),
    ]
)
harness.fix_weights(model)
# A rate that decays to zero, so that the accuracy does not hang on the last few batches.
rate = keras.optimizers.schedules.CosineDecay(2e-3, 4 * STEPS)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
images, labels = (array[: STEPS * BATCH] for array in harness.fashion_mnist())
rounds, _ = harness.timed_fit(keras, model, images[..., None], labels, batch_size=BATCH, epochs=4)
images, labels = harness.fashion_mnist("t10k")
harness.report(rounds, STEPS, model.evaluate(images[..., None], labels, verbose=0)[1:])
