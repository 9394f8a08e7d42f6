import keras
import numpy as np

model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(
    np.ones((64_000, 4)),
    np.ones(64_000),
    batch_size=2,  # At fault.
    verbose=0,
)
