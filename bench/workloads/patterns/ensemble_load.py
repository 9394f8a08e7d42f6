"""Save an ensemble of small models, then load each member and predict once with it."""

import tempfile

import harness
import keras
import numpy as np

watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
x = np.random.randn(200, 20).astype("float32")
member = keras.Sequential(
    [keras.Input((20,))]
    + [keras.layers.Dense(48, "relu") for _ in range(4)]
    + [keras.layers.Dense(1)]
)
with tempfile.TemporaryDirectory() as folder:
    paths = [f"{folder}/{i}.keras" for i in range(30)]
    for path in paths:
        member.set_weights([np.random.normal(0, 0.2, w.shape) for w in member.get_weights()])
        member.save(path)
    votes = []
    for path in paths:
        watch.begin_epoch()
        model = keras.models.load_model(path)
        votes.append(model.predict(x, verbose=0))
        watch.end_epoch()
watch.report(np.mean(votes, 0)[:8, 0].tolist())
