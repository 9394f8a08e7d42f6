"""What the workloads share: fixed starting weights, timing, and the one-line JSON result."""

import gzip
import importlib
import json
import resource
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

STARTED = time.perf_counter()
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian: dataset-fashion-mnist


def fashion_mnist(split="train"):
    """Images (n, 28, 28) and labels (n,) as uint8; split is "train" or "t10k"."""

    def read(kind, header):
        with gzip.open(FASHION_MNIST / f"{split}-{kind}-ubyte.gz") as file:
            return np.frombuffer(file.read(), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)


def fix_weights(model, seed=0):
    """Draw every kernel from NumPy, so that all engines start from the same model."""
    rng = np.random.default_rng(seed)
    for weight in model.trainable_weights:
        shape = tuple(weight.shape)
        if len(shape) > 1:
            weight.assign(rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape).astype("float32"))


def timed_fit(keras, model, *data, **options):
    """Run fit() and return each epoch's seconds and loss."""
    marks = []
    clock = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: marks.append(time.perf_counter()),
        on_epoch_end=lambda *_: marks.append(time.perf_counter()),
    )
    history = model.fit(*data, callbacks=[clock], verbose=0, **options)
    return [end - begin for begin, end in zip(marks[::2], marks[1::2])], history.history["loss"]


def report(rounds, steps_per_round, values):
    """Print the result. The first round pays for tracing and compiling; the rest give the step."""
    step_us = round(statistics.median(rounds[1:]) / steps_per_round * 1e6, 2)
    _print_result({"step_us": step_us, "first_round_s": round(rounds[0], 3)}, values)


def _print_result(times, values):
    result = {
        "total_s": round(time.perf_counter() - STARTED, 2),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "values": [float(value) for value in values],
    }
    print(json.dumps(times | result))


class Stopwatch:
    """For a whole program: made after its imports, it times everything until `report`.

    Where a program trains several times, the epochs that have the same number are added up.
    """

    def __init__(self) -> None:
        self._begin = self._epoch_begin = time.perf_counter()
        self._epoch_s: dict[int, float] = defaultdict(float)

    def begin_epoch(self) -> None:
        """A pair of calls, since a loop over a timing iterator is traced differently."""
        self._epoch_begin = time.perf_counter()

    def end_epoch(self, number: int | None = None) -> None:
        number = len(self._epoch_s) if number is None else number
        self._epoch_s[number] += time.perf_counter() - self._epoch_begin

    def callback(self, keras: ModuleType) -> Any:
        """Times the epochs of a `fit`."""
        return keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda *_: self.begin_epoch(),
            on_epoch_end=lambda number, _: self.end_epoch(number),
        )

    def report(self, values: Iterable[Any]) -> None:
        work_s = round(time.perf_counter() - self._begin, 3)
        _print_result({"work_s": work_s, "epoch_s": list(self._epoch_s.values())}, values)


def run_example(name):
    """Runs a script of examples/. Returns a Stopwatch that began with it, and its module."""
    importlib.import_module("keras")  # With TensorFlow, since imports are not timed.
    sys.path.append(str(Path(__file__).parents[2]))
    return Stopwatch(), importlib.import_module(f"examples.{name}")
