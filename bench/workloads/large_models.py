"""Models that keep TensorFlow's kernels busy, and must not get slower under stepfuse.

Forms: resnet (ResNet-50 at 224x224), mobilenet (MobileNetV2 at 224x224), dense (4096 wide).
"""

import sys

import harness
import keras
import numpy as np

STEPS, CLASSES = 2, 10
form = sys.argv[1]
keras.utils.set_random_seed(0)
if form == "dense":
    hidden = [keras.layers.Dense(4096, "relu") for _ in range(3)]
    model = keras.Sequential(
        [keras.Input((4096,)), *hidden, keras.layers.Dense(CLASSES, "softmax")]
    )
else:
    network = {"resnet": keras.applications.ResNet50, "mobilenet": keras.applications.MobileNetV2}
    model = network[form](weights=None, classes=CLASSES)
batch = 512 if form == "dense" else 8
inputs = np.random.default_rng(0).random((STEPS * batch, *model.input_shape[1:]), "float32")
model.compile(keras.optimizers.SGD(1e-7), "sparse_categorical_crossentropy")
labels = np.arange(len(inputs)) % CLASSES
rounds, losses = harness.timed_fit(
    keras, model, inputs, labels, batch_size=batch, epochs=4, shuffle=False
)
harness.report(rounds, STEPS, losses)
