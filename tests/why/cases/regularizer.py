import keras
import numpy as np

wide = keras.layers.Dense(1000, kernel_regularizer="l2")  # At fault.
model = keras.Sequential([keras.Input((1000,)), wide, keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(np.zeros((2000, 1000)), np.ones(2000), batch_size=4, epochs=100, verbose=0)
