import keras
import numpy as np

model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), keras.layers.Dense(1)])
row = np.ones((1, 4), "float32")
while True:
    model(row)  # At fault.
