import keras
import numpy as np

model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
while True:
    model.predict(np.ones((1, 4)), verbose=0)  # At fault.
