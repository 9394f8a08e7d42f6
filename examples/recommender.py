"""Matrix factorization with biases: embeddings, sparse gradients and Adagrad, fed by a Dataset."""

import keras
import numpy as np
import tensorflow as tf

USERS, ITEMS, RATINGS, RANK = 900, 1600, 102_400, 16
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
users, items = rng.integers(USERS, size=RATINGS), rng.integers(ITEMS, size=RATINGS)
tastes, traits = rng.normal(0.5, 0.5, (USERS, 4)), rng.normal(0.5, 0.5, (ITEMS, 4))
ratings = (tastes[users] * traits[items]).sum(axis=1, keepdims=True).astype("float32")


class Factorization(keras.Model):
    def __init__(self):
        super().__init__()
        embedding = keras.layers.Embedding
        self.tastes, self.traits = embedding(USERS, RANK), embedding(ITEMS, RANK)
        self.generosity, self.quality = embedding(USERS, 1), embedding(ITEMS, 1)

    def call(self, pair):
        user, item = pair["user"], pair["item"]
        match = tf.reduce_sum(self.tastes(user) * self.traits(item), axis=1, keepdims=True)
        return match + self.generosity(user) + self.quality(item)


data = tf.data.Dataset.from_tensor_slices(({"user": users, "item": items}, ratings))
data = data.batch(64).cache()
model = Factorization()
model.compile(keras.optimizers.Adagrad(0.5), "mse", metrics=[keras.metrics.RootMeanSquaredError()])
losses = model.fit(data, epochs=4, shuffle=False, verbose=0).history["loss"]
scores = model.evaluate(data, verbose=0)
print("loss by epoch:", np.round(losses, 4), "root mean squared error:", scores[1])
