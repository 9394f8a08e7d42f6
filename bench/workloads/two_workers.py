"""A small classifier under MultiWorkerMirroredStrategy, in two processes on loopback (Linux).

Under `stepfuse run`, so are the workers. Arguments: none, or a folder for their reports and
backups, the steps in an epoch, and the epoch (from 0) at which the second worker is lost.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time

EPOCHS, BATCH = 4, 64
CLUSTER = {"worker": ["127.0.0.1:20000", "127.0.0.1:20001"]}


def launch(folder, steps="300", lost_epoch="-1"):
    """TensorFlow's servers listen on every interface, so they get a network with loopback alone."""
    starts = []
    for index in range(2):
        launcher = []
        if "stepfuse.settings" in sys.modules:
            always = ["--always"] * sys.modules["stepfuse.settings"].settings.always
            launcher = ["-m", "stepfuse", "run", *always, "--report", f"{folder}/{index}.json"]
        task = json.dumps({"cluster": CLUSTER, "task": {"type": "worker", "index": index}})
        script = [__file__, folder, steps, lost_epoch]
        starts.append(shlex.join(["env", f"TF_CONFIG={task}", sys.executable, *launcher, *script]))
    both = f"{starts[1]} >/dev/null & {starts[0]}; end=$?; wait; exit $end"
    isolated = ["unshare", "--map-root-user", "--net"]
    return subprocess.call([*isolated, "sh", "-c", f"ip link set lo up || exit; {both}"])


def work(index, folder, steps, lost_epoch):
    import harness
    import numpy as np
    import tensorflow as tf
    import tf_keras as keras  # The `fit` of Keras 3 does not run under this strategy.

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    rng = np.random.default_rng(index)
    rows = rng.normal(size=(steps, BATCH, 32)).astype("float32")
    data = tf.data.Dataset.from_tensor_slices((rows, rows[..., :10].argmax(-1))).repeat()
    batches = strategy.distribute_datasets_from_function(lambda _: data)
    with strategy.scope():
        layers = [keras.layers.Dense(width, "tanh") for width in (64, 10)]
        model = keras.Sequential([keras.Input((32,)), *layers])
        harness.fix_weights(model)
        model.compile(
            keras.optimizers.SGD(0.05, momentum=0.9),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        )

    def begin(epoch, _logs):
        if index and epoch == lost_epoch:
            os._exit(9)
        marks.append(time.perf_counter())

    marks = []
    callbacks = [
        keras.callbacks.BackupAndRestore(f"{folder}/backup"),
        keras.callbacks.LambdaCallback(on_epoch_begin=begin),
    ]
    model.fit(batches, epochs=EPOCHS, steps_per_epoch=steps, callbacks=callbacks, verbose=0)
    rounds = np.diff([*marks, time.perf_counter()]).tolist()
    harness.report(rounds, steps, [np.linalg.norm(weight) for weight in model.get_weights()])


if "TF_CONFIG" in os.environ:
    work(json.loads(os.environ["TF_CONFIG"])["task"]["index"], sys.argv[1], *map(int, sys.argv[2:]))
else:
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(launch(*sys.argv[1:] or [scratch]))
