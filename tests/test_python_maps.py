"""`py_function` and `numpy_function` in a map, called straight from Python."""

import threading
import time

import numpy as np
import pytest
import tensorflow as tf
from test_files import agree, read  # noqa: F401

from stepfuse.frontends.data.iterator import DirectIterator

# ruff: noqa: F811
KINDS = pytest.mark.parametrize("wrap", [tf.py_function, tf.numpy_function])
ROWS = np.arange(120, dtype="float32").reshape(40, 3)


def mapped(wrap, function, shape=(3,), reshuffles=True, **manner):
    def prepare(row, number):
        result = wrap(function, [row + 1, number], tf.float32)
        return {"row": tf.ensure_shape(result, shape) * 2, "number": number}

    rows = tf.data.Dataset.from_tensor_slices((ROWS, np.arange(40)))
    return rows.shuffle(40, 1, reshuffles).map(prepare, **manner)


def error_kinds(iterator):
    return [each[:1] if type(each[0]) is str else each for each in read(iterator)]


@KINDS
def test_each_row_is_given_to_the_function_once_as_on_stock(wrap, agree):
    logs = []

    def make():
        logs.append(log := [])

        def function(row, number):
            log.append((type(row), type(number), int(number)))
            return np.sort(-row)

        return mapped(wrap, function).map(lambda row: row["row"]).batch(16).prefetch(1)

    agree(make)
    assert logs[0] == logs[1]


@KINDS
def test_an_endless_repeat(wrap, agree):
    dataset = lambda: mapped(wrap, lambda row, _: row, reshuffles=False).repeat().batch(16)  # noqa: E731
    agree(dataset, use=lambda iterator: read(iterator, 4))


def raising(error):
    def function(row):
        raise error

    return function


MISDEEDS = {
    "value": raising(ValueError("no")),
    "key": raising(KeyError("no")),
    "stop": raising(StopIteration()),
    "dtype": lambda row: np.ones(3, "complex64"),
    "shape": lambda row: np.ones(4, "float32"),
    "list": lambda row: [[1.0, 2.0, 3.0]],
    "nothing": lambda row: None,
}


@KINDS
@pytest.mark.parametrize("name", MISDEEDS)
def test_an_error_ends_its_batch_and_no_more(wrap, name, agree):
    def function(row, number):
        return MISDEEDS[name](row) if int(number) == 7 else row

    agree(lambda: mapped(wrap, function).batch(4), use=error_kinds)


def test_a_function_may_write_to_its_argument_and_reuse_its_result(agree):
    buffer = np.zeros(3, "float32")

    def function(row, _):
        buffer[:] = row.numpy()
        return tf.identity(buffer.copy())

    agree(lambda: mapped(tf.py_function, function).batch(8))


def test_strings_reach_the_function(agree):
    def make():
        words = tf.data.Dataset.from_tensor_slices(["fig", "é", ""] * 3)
        length = lambda word: np.int64(len(word.decode()))  # noqa: E731
        return words.map(lambda word: tf.numpy_function(length, [word], tf.int64)).batch(2)

    agree(make)


def test_slow_calls_of_a_parallel_map_run_side_by_side(compiled):
    threads = set()

    def function(row, _):
        threads.add(threading.get_ident())
        time.sleep(0.002)
        return row

    expected = read(iter(mapped(tf.numpy_function, function, num_parallel_calls=3).batch(8)))
    threads.clear()
    with compiled(declines=True):
        iterator = iter(mapped(tf.numpy_function, function, num_parallel_calls=3).batch(8))
        np.testing.assert_equal(read(iterator), expected)
    assert type(iterator) is DirectIterator and len(threads) > 2


@pytest.mark.parametrize("name", [None, "value", "shape"])
def test_a_shuffle_after_the_map(name, agree):
    logs = []

    def make():
        logs.append(log := [])

        def function(row, number):
            log.append(int(number))
            return MISDEEDS[name](row) if name and int(number) in (7, 30) else row * 2

        return mapped(tf.py_function, function).shuffle(9, seed=2).batch(4)

    agree(make, use=error_kinds)
    assert logs[0] == logs[1]


def test_an_unread_iterator_of_an_endless_repeat_takes_seeds_as_on_stock(compiled):
    def run():
        dataset = mapped(tf.py_function, lambda row, _: row).repeat().batch(4)
        iter(dataset)
        return read(iter(dataset), 1)

    expected = run()
    with compiled(declines=True):
        np.testing.assert_equal(run(), expected)
