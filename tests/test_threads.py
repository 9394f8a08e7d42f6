"""More threads keep every way of sharing work, and the same results on however few cores."""

import math
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from differential import Compiled, check, random, with_gradients

from stepfuse.backend import core, ops
from stepfuse.graph import signature
from stepfuse.graph.export import Export

THREADS = range(2, 65)


def plans(function, *inputs):
    compiled = Compiled(function, inputs)
    export, operands = Export(compiled.function.function), compiled.operands(inputs)
    text = export.text(signature.of_tensors([operands[place] for place in export.used]))
    return {count: core.compile_graph(text, count).plan_text.decode() for count in THREADS}


def balance(pieces, workers):
    return pieces / (math.ceil(pieces / workers) * workers)


def mapped(x):
    return tf.map_fn(lambda matrix: tf.tanh(matrix @ tf.transpose(matrix) / 99), x)


def few_rows(x, gains):
    return tf.exp(x * gains)


def row_sums(x, gains):
    return tf.reduce_sum(tf.exp(x * gains), 2)


def recurrent(batch):
    layer = keras.layers.GRU(64)
    layer(x := random(batch, 12, 3))
    return with_gradients(layer, *(weight.value for weight in layer.trainable_weights)), x


def test_a_short_loop_is_dealt_to_teams_that_keep_the_threads_busy():
    for threads, plan in plans(mapped, np.zeros((12, 1024, 1024), "float32")).items():
        teams = int(re.search(r" parallel teams=(\d+)", plan)[1])
        assert balance(12, teams) * (threads // teams * teams) / threads >= 0.54, threads


@pytest.mark.parametrize("function", [few_rows, row_sums])
def test_a_kernel_with_a_short_outer_loop_splits_an_inner_one(function):
    x, gains = np.zeros((3, 1024, 512), "float32"), np.zeros((3, 1, 512), "float32")
    for threads, plan in plans(function, x, gains).items():
        [line] = [line for line in plan.splitlines() if "lanes=" in line and " threads=" in line]
        assert f" threads={threads} " in line
        assert balance(1024 if " split=1" in line else 3, threads) >= 0.8


@pytest.mark.parametrize("batch", [32, 128])
def test_a_recurrent_layer_keeps_its_partitions(batch):
    counts = [
        [*map(int, re.findall(r" partitions=(\d+)", plan))]
        for plan in plans(*recurrent(batch)).values()
    ]
    assert all(len(each) == 2 for each in counts)
    assert [*map(min, counts)] == sorted(map(min, counts))


@pytest.mark.parametrize("threads", [6, 64])
def test_results_with_more_threads_than_cores(monkeypatch, threads):
    monkeypatch.setattr(ops, "thread_count", lambda: threads)
    check(mapped, random(3, 200, 150))
    x, gains = random(3, 333, 130) / 4, random(3, 1, 130) / 4
    for function in few_rows, row_sums:
        assert " split=1" in check(function, x, gains).plan((x, gains))
    x, gains = random(2, 50_001) / 4, random(2, 1) / 4
    assert " split=1" in check(few_rows, x, gains).plan((x, gains))
    check(*recurrent(32))
