"""Train a small classifier without stepfuse and with it, and print both times and losses."""

import os
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np

import stepfuse

ARMS, POINTS, EPOCHS = 3, 32_000, 10


def spirals():
    """Points on interleaved spiral arms, and the number of each one's arm."""
    rng = np.random.default_rng(0)
    arm, radius = rng.integers(ARMS, size=POINTS), rng.random(POINTS)
    angle = 2 * np.pi * arm / ARMS + 6 * radius + rng.normal(0, 0.45, POINTS)
    return radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1), arm


def train(name, points, arms):
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(64, activation="tanh") for _ in range(2)]
    model = keras.Sequential([keras.Input((2,)), *hidden, keras.layers.Dense(ARMS)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    begin = time.perf_counter()
    loss = model.fit(points, arms, batch_size=32, epochs=EPOCHS, verbose=0).history["loss"][-1]
    seconds = time.perf_counter() - begin
    print(f"{name:<12}{seconds:6.2f} s   loss {loss:.5f}", flush=True)
    return seconds


data = spirals()
print(f"Training for {EPOCHS} epochs on {POINTS:,} points, in batches of 32.", flush=True)
stock_seconds = train("TensorFlow", *data)
stepfuse.enable()
fused_seconds = train("stepfuse", *data)
print(f"stepfuse ran at {stock_seconds / fused_seconds:.1f}x the speed, compiling included.")
