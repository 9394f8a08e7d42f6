"""TensorFlow Recommenders: two towers over string ids, then top-k recall and a search index."""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import harness
import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs
import tf_keras as keras

READERS, BOOKS, LOANS, EPOCHS = 900, 1500, 81_920, 8
watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
readers = np.array([f"reader {number}" for number in range(READERS)])
books = np.array([f"book {number}" for number in range(BOOKS)])
who = rng.integers(READERS, size=LOANS)
what = (7 * who + rng.geometric(0.05, LOANS)) % BOOKS
loans = tf.data.Dataset.from_tensor_slices({"reader": readers[who], "book": books[what]})
batches = loans.batch(512).cache()


def tower(names: np.ndarray) -> keras.Model:
    lookup = keras.layers.StringLookup(vocabulary=names)
    return keras.Sequential([lookup, keras.layers.Embedding(len(names) + 1, 32)])


class Retriever(tfrs.Model):
    def __init__(self) -> None:
        super().__init__()
        self.reader, self.book = tower(readers), tower(books)
        shelf = tf.data.Dataset.from_tensor_slices(books).batch(256).map(self.book)
        self.task = tfrs.tasks.Retrieval(metrics=tfrs.metrics.FactorizedTopK(shelf, ks=[100]))

    def compute_loss(self, loan: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        pair = self.reader(loan["reader"]), self.book(loan["book"])
        return self.task(*pair, compute_metrics=not training)


model = Retriever()
model.compile(keras.optimizers.Adagrad(0.05))
history = model.fit(batches, epochs=EPOCHS, verbose=0, callbacks=[watch.callback(keras)])
recall = model.evaluate(batches.take(16), verbose=0)[0]
index = tfrs.layers.factorized_top_k.BruteForce(model.reader).index(model.book(books))
scores, _ = index(tf.constant(readers[:50]))
watch.report([*history.history["loss"], recall, np.mean(scores)])
