"""Run a Keras script on the JAX backend. Fails if the script gives JAX nothing to do.

Usage: on_jax.py SCRIPT [ARG ...]
"""

import importlib
import os
import runpy
import sys
from pathlib import Path

import jax.monitoring

os.environ["KERAS_BACKEND"] = "jax"
importlib.import_module("keras")  # Before the script can choose another backend.
events: set[str] = set()
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.add(event))
sys.argv = sys.argv[1:]
sys.path.insert(0, str(Path(sys.argv[0]).parent))
runpy.run_path(sys.argv[0], run_name="__main__")
if not any("compile" in event for event in events):
    sys.exit("The script ran nothing on JAX.")
