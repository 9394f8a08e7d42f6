"""What this machine's GPU takes for a call, a launch, a transfer, arithmetic and memory.

It is measured once, and kept outside the cache. Every later run chooses its devices by the same
figures, so it rounds the same way.
"""

import contextlib
import functools
import json
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
import tensorflow as tf

from stepfuse.backend import cache, ops
from stepfuse.compat import private

_CHAIN, _SIDE = 128, 1024
_LEAST_REPEATS, _LEAST_SECONDS = 3, 0.05
_SERIAL_NUMBERS = 1 << 15


class Figures(NamedTuple):
    """In microseconds, or in amounts per microsecond. The defaults suit an NVIDIA H200."""

    call: float = 200.0
    launch: float = 8.0
    transfer: float = 250.0
    transferred_bytes: float = 5e3
    operations: float = 3e7
    bytes: float = 1e6


@functools.cache
def identity() -> str:
    """Tells apart GPUs and releases of TensorFlow."""
    visible = (each for each in tf.config.get_visible_devices() if each.device_type != "CPU")
    details = [tf.config.experimental.get_device_details(each) for each in visible]
    parts = tf.__version__, tf.version.GIT_VERSION, tf.sysconfig.get_build_info(), details
    return cache.digest(repr(parts))


@functools.cache
def figures() -> Figures:
    path = platformdirs.user_state_path("stepfuse") / f"gpu-{identity()}.json"
    # Measuring uses up serial numbers, which end the names by which XLA's cache knows functions.
    last = private.framework_ops.uid() + _SERIAL_NUMBERS
    if (found := _read(path)) is None:
        with contextlib.suppress(OSError, tf.errors.OpError):  # The defaults also repeat.
            _measure_into(path)
        found = _read(path)
    while private.framework_ops.uid() < last:
        pass
    return found or Figures()


def _read(path: Path) -> Figures | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        found = Figures(**json.loads(path.read_bytes()))
        if all(0 < figure < math.inf for figure in found):
            return found
    return None


def _measure_into(path: Path) -> None:
    """Of several processes that measure at once, the first to finish speaks for all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:
        print(json.dumps(_measured(ops.gpu() or "")._asdict()), file=file, flush=True)
        if path.exists() and _read(path) is None:
            path.unlink()
        os.link(file.name, path)


def _measured(gpu: str) -> Figures:
    def timed(body: Callable[[Any], Any], side: int, is_fresh: bool = False) -> float:
        return _microseconds(gpu, body, np.ones((side, side), np.float32), is_fresh)

    def chain(x: Any) -> Any:
        return functools.reduce(lambda y, _: tf.sin(y), range(_CHAIN), x)

    call, size = timed(tf.sin, 1), 4 * _SIDE**2
    transfer, large = max(timed(tf.sin, 1, is_fresh=True) - call, 1.0), timed(tf.sin, _SIDE)
    small_chain = timed(chain, 1)
    return Figures(
        call=max(call - transfer, 1.0),
        launch=max(small_chain - call, 1.0) / _CHAIN,
        transfer=transfer,
        transferred_bytes=size / max(timed(tf.sin, _SIDE, is_fresh=True) - large - transfer, 1.0),
        operations=4 * _SIDE**3 / max(timed(lambda x: x @ x @ x, _SIDE) - call, 1.0),
        bytes=2 * size * _CHAIN / max(timed(chain, _SIDE) - call, 1.0),
    )


def _microseconds(gpu: str, body: Callable[[Any], Any], array: Any, is_fresh: bool) -> float:
    """The shortest call, up to reading a result. Only a fresh input has to be transferred."""
    function = tf.function(lambda x: tf.reduce_max(body(x)), autograph=False)
    concrete = function.get_concrete_function(tf.TensorSpec(array.shape))
    held = ops.on_gpu(array)
    seconds: list[float] = []
    while len(seconds) < _LEAST_REPEATS or sum(seconds[1:]) < _LEAST_SECONDS:
        given = ops.constant(array) if is_fresh else held
        began = time.perf_counter()
        private.numpy(ops.run(gpu, concrete.name, [given], 1)[0])
        seconds.append(time.perf_counter() - began)
    return min(seconds) * 1e6
