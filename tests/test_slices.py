"""Datasets of slices give stock's batches without tf.data, and hand over to it when they must."""

import functools
import itertools
import os
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from stepfuse.frontends.data.iterator import DirectIterator
from stepfuse.settings import settings

Dataset = tf.data.Dataset
SEEDS = os.environ.get("STEPFUSE_TEST_SEEDS", "0:10")
X = np.random.default_rng(0).normal(size=(1303, 3)).astype("float32")
Y = np.arange(1303)


def rows():
    return Dataset.from_tensor_slices((X, Y))


def scale(x, y):
    return tf.tanh(x) * 2, y + 1


def centre(x, y):
    return {"x": x - tf.reduce_mean(x, 0), "y": (y, tf.size(y))}


def is_wanted(x, y):
    return tf.logical_or(x[0] > 0, y % 5 == 0)


def noisy(x, y):
    return x + tf.random.normal(tf.shape(x)), y


def often_noisy(x, y):
    if tf.random.uniform([]) < 0.7:
        x += tf.random.uniform([3], seed=1)
    for _ in tf.range(y % 3):
        tf.autograph.experimental.set_loop_options(parallel_iterations=1)  # Or stock races.
        x = tf.random.shuffle(x) + tf.random.normal([3])
    return x, y


@tf.function
def traced_noisy(x, y):
    return x + tf.random.uniform([3], seed=4), y


def column(array):
    return Dataset.from_tensor_slices(array)


def fixed(data):
    return data.shuffle(500, reshuffle_each_iteration=False)


def windows(data, size, *steps, full=True, batch=None, drop=False):
    def join(*parts):
        return Dataset.zip(*(part.batch(batch or size, drop) for part in reversed(parts)))

    return data.window(size, *steps, drop_remainder=full).flat_map(join)


def series(**options):
    return keras.utils.timeseries_dataset_from_array(X, Y[9:], 6, batch_size=50, **options)


def tuned(data, optimizes=None):
    options = tf.data.Options()
    options.deterministic, options.autotune.enabled = True, False
    options.threading.private_threadpool_size = 2
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    if optimizes is not None:
        options.experimental_optimization.apply_default_optimizations = optimizes
    return data.with_options(options)


READ = {
    "plain": lambda: rows().batch(50),
    "one tensor": lambda: Dataset.from_tensor_slices(Y).batch(2000),
    "dict": lambda: Dataset.from_tensor_slices({"b": X, "a": (Y, Y > 9)}).batch(7, True),
    "shuffled": lambda: rows().cache().shuffle(100).batch(50).prefetch(2),
    "own seed": lambda: rows().shuffle(5000, seed=1).batch(64, drop_remainder=True),
    "one order": lambda: rows().shuffle(50, reshuffle_each_iteration=False).batch(50),
    "cut rows": lambda: rows().skip(3).take(900).shuffle(99).skip(7).take(-1).take(700).batch(32),
    "cut batches": lambda: rows().shuffle(99).batch(100, True).skip(2).take(20),
    "cut in order": lambda: rows().batch(100, True).skip(2).take(20),
    "repeated first": lambda: rows().skip(9).repeat().shuffle(2000).batch(50).take(70),
    "repeated twice": lambda: rows().take(300).map(scale).repeat(2).skip(5).batch(50),
    "mapped": lambda: rows().map(scale, 2).cache().shuffle(9).map(scale).batch(50).map(centre),
    "draws": lambda: rows().skip(3).shuffle(99).map(noisy).map(noisy).batch(50).take(20),
    "draws for batches": lambda: rows().map(scale).shuffle(9).map(noisy).batch(50).map(noisy),
    "draws in branches and loops": lambda: rows().map(often_noisy).batch(50).prefetch(2),
    "draws of one function": lambda: rows().map(traced_noisy).map(traced_noisy).batch(1303),
    "draws shuffled": lambda: rows().skip(2).map(noisy).take(1200).shuffle(9).map(noisy).batch(50),
    "draws repeated": lambda: rows().take(300).map(noisy).repeat(2).batch(50),
    "draws in epochs": lambda: rows().shuffle(99).map(noisy).batch(50).map(noisy).repeat(2),
    "epochs of rows": lambda: rows().shuffle(2000).repeat(3).batch(64),
    "epochs of batches": lambda: rows().shuffle(10).take(999).batch(50).repeat(2),
    "epochs in order": lambda: rows().skip(3).batch(64).repeat().take(50),
    "batches as rows": lambda: column(Y).batch(3, True).map(tf.cumsum).shuffle(99).batch(50),
    "mapped batches as rows": lambda: rows().map(scale).batch(4, True).skip(2).batch(50),
    "filtered": lambda: rows().skip(4).filter(is_wanted).shuffle(99).batch(50),
    "maps filtered": lambda: rows().map(scale).filter(is_wanted).map(scale).batch(50),
    "rows": lambda: rows().skip(1000).shuffle(9),
    "rows mapped": lambda: rows().take(300).map(noisy).repeat(2),
    "shuffled batches": lambda: rows().take(999).map(scale).batch(50).shuffle(10).map(noisy),
    "epochs of shuffled batches": lambda: rows().batch(50).shuffle(10).repeat(2),
    "split in a fixed order": lambda: fixed(rows()).map(scale).skip(300).shuffle(99).batch(50),
    "joined": lambda: rows().map(scale).concatenate(fixed(rows()).take(9)).shuffle(99).batch(50),
    "with options": lambda: tuned(tuned(rows()).shuffle(99).map(noisy).batch(50).repeat(2)),
    "batches mapped": lambda: rows().batch(100).map(centre),
    "zipped": lambda: Dataset.zip({"y": column(Y), "x": column(X[:999])}).shuffle(99).batch(50),
    "zipped stages": lambda: Dataset.zip(
        rows().skip(5).map(scale),
        column(Y[:7]).skip(2).repeat().skip(1),
        Dataset.from_tensors(X[0]).repeat(),
    ).batch(50),
    "range": lambda: Dataset.range(900, 3, -2, output_type=tf.float32).shuffle(99).batch(50),
    "range mapped": lambda: (
        Dataset.range(999).map(lambda at: tf.constant(X)[at : at + 4]).batch(50)
    ),
    "windows": lambda: column(X).window(5, 1, 1, True).flat_map(lambda one: one.batch(5)).batch(50),
    "strided windows": lambda: windows(rows().skip(4), 4, 3, 2, batch=9).shuffle(99).batch(50),
    "short windows dropped": lambda: windows(
        Dataset.range(1001), 4, 3, full=False, drop=True
    ).batch(50),
    "zipped windows": lambda: (
        rows()
        .window(4, None, 1, True)
        .flat_map(lambda *two: Dataset.zip(two).batch(4))
        .map(scale)
        .batch(50)
    ),
    "time series": lambda: series(sequence_stride=2, sampling_rate=3, start_index=5),
    "shuffled time series": lambda: series(shuffle=True, seed=4),
}
LEFT = {
    "kept order": lambda: rows().shuffle(100).cache().batch(50),
    "large rows": lambda: Dataset.from_tensors(tf.ones([20_000])).repeat(300),
    "short batches in a fixed order": lambda: fixed(rows().take(999).batch(50)).shuffle(9),
    "two shuffles": lambda: rows().shuffle(10).shuffle(10).batch(50),
    "epochs skipped": lambda: rows().shuffle(10).repeat(2).skip(9).batch(50),
    "epochs perhaps fused": lambda: rows().shuffle(10).map(lambda *row: row).repeat(2).batch(50),
    "draws shuffled in epochs": lambda: rows().map(noisy).shuffle(9).batch(50).repeat(2),
    "filter after a shuffle": lambda: rows().shuffle(9).filter(is_wanted).batch(50),
    "filter by a draw": lambda: rows().filter(lambda *_: tf.random.uniform([]) < 0.5).batch(50),
    "short batches batched": lambda: rows().batch(4).batch(1),
    "draws skipped": lambda: rows().map(noisy).batch(50).skip(1),
    "draws cut and repeated": lambda: rows().map(noisy).batch(50, True).repeat(2),
    "draws cached": lambda: rows().map(noisy).cache().batch(50),
    "draws zipped": lambda: Dataset.zip(*[rows().map(noisy)] * 2).batch(50),
    "zipped shuffles": lambda: Dataset.zip(rows().shuffle(9), rows()).batch(50),
    "short windows": lambda: windows(rows(), 4, 3, full=False).batch(1),
    "parts of windows": lambda: windows(rows(), 4, 2, batch=2).batch(50),
    "windows of a map": lambda: windows(rows().map(scale), 4, 2).batch(50),
    "other rewrites": lambda: tuned(tuned(rows(), False).shuffle(99).repeat(2).batch(50)),
    "nothing": lambda: rows().skip(-1).batch(50),
}


@pytest.fixture
def agree(compiled, monkeypatch):
    """Unless `direct` is false, it also asserts that some batch was read without tf.data."""
    taken, take = [], DirectIterator.take
    monkeypatch.setattr(DirectIterator, "take", lambda self: taken.append(1) or take(self))

    def run(script, direct=True, **options):
        tf.random.set_seed(5)
        expected = script()
        tf.random.set_seed(5)
        with compiled(native=False, **options):
            got = script()
        assert taken or not direct
        tf.nest.assert_same_structure(got, expected)
        for one, other in zip(tf.nest.flatten(got), tf.nest.flatten(expected), strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-5, strict=True)

    return run


def is_direct(iterator):
    return type(iterator) is DirectIterator and "_iterator_resource" not in vars(iterator)


@pytest.mark.parametrize("kind", READ | LEFT)
def test_passes_agree(agree, kind):
    direct = []

    def script():
        data = (READ | LEFT)[kind]()
        iterators = [iter(data) for _ in range(3)]
        passes = [list(iterator) for iterator in reversed(iterators)]
        direct.append(all(map(is_direct, iterators)))
        return passes

    agree(script, direct=kind in READ)
    assert direct == [False, kind in READ]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float64"])
@pytest.mark.parametrize("shape", [(), (0,), (1,)])
def test_single_rows_keep_their_type(agree, dtype, shape):
    direct = []

    def script():
        iterator = iter(column(np.full((300, *shape), 1.1).astype(dtype)))
        direct.append(is_direct(iterator))
        return list(iterator)

    agree(script)
    assert direct == [False, True]


def test_maps_run_natively(compiled):
    with compiled() as seen:
        assert len(list(rows().map(scale).batch(100))) == 14
    assert seen.native_calls == 14


def test_passes_share_their_seeds_with_tensorflow(agree):
    def script():
        shuffled = rows().shuffle(100)
        data = shuffled.batch(50)
        in_graph = tf.function(lambda: next(iter(data)))
        others = (in_graph, lambda: next(iter(shuffled)), lambda: list(data.repeat(2)))
        return [(other(), next(iter(data))) for other in others]

    agree(script, declines=True)


@pytest.mark.parametrize("count", [0, 3, 40])
@pytest.mark.parametrize("as_argument", [False, True])
def test_function_goes_on_where_python_stopped(agree, count, as_argument):
    def script():
        data = READ["mapped"]()
        iterator, later = iter(data), iter(data)
        first = list(itertools.islice(iterator, count))

        @tf.function
        def has_more(given):
            return (given or iterator).get_next_as_optional().has_value()

        more = has_more(iterator if as_argument else None)
        return first, more, list(iterator), list(later), list(data)

    agree(script, declines=True)


def test_each_pass_keeps_its_place_in_seeded_draws(agree):
    def script():
        data = READ["draws"]()
        one, other = iter(data), iter(data)
        early = [next(one), next(other), next(one)]
        tf.random.set_seed(9)
        return early, next(other), tf.function(lambda: next(one))(), list(one), list(other)

    agree(script, declines=True)


@pytest.mark.parametrize("count", [5, 26, 27, 28, 70])
@pytest.mark.parametrize("meanwhile", [None, 5])
def test_hand_over_in_any_epoch(agree, count, meanwhile):
    """Another iterator may take seeds between two epochs."""

    def script():
        options = tf.data.Options()
        options.autotune.enabled = False  # Or stock would race with that other iterator.
        data = rows().shuffle(99).batch(50).repeat().take(90)
        iterator, seen = iter(data if settings.enabled else data.with_options(options)), []
        for place in range(count):
            seen.append(next(iterator))
            if place == meanwhile and count > 30:
                seen.append(next(iter(data)))
        assert is_direct(iterator) == settings.enabled
        return seen, iterator.get_next(), list(iterator), next(iter(data))

    agree(script)


@pytest.mark.parametrize(
    ("ahead", "count", "epochs"), [(0, 27, 1), (1, 26, 1), (1, 27, 2), (2, 26, 2), (-1, 27, 2)]
)
def test_prefetching_takes_the_seeds_of_the_next_epoch(compiled, ahead, count, epochs):
    batches = READ["own seed"]()
    expected = [next(iter(batches))[1] for _ in range(3)][epochs]
    with compiled(native=False):
        batches = rows().shuffle(5000, seed=1).batch(50)
        iterator = iter(batches.repeat().prefetch(ahead).take(count))
        assert is_direct(iterator)
        list(iterator)
        del iterator
        assert np.array_equal(next(iter(batches))[1], expected[:50])


def test_a_filter_that_fails_does_so_at_its_row(compiled):
    with compiled(native=False, declines=True):
        whole, iterator = (
            iter(rows().filter(lambda _, y, table=table: tf.gather(table, y) >= 0).batch(100))
            for table in (Y, Y[:900])
        )
        assert is_direct(whole) and not is_direct(iterator)
        assert len(list(itertools.islice(iterator, 9))) == 9
        with pytest.raises(tf.errors.InvalidArgumentError):
            next(iterator)


STAGES = [
    lambda data, pick: data.shuffle(pick(1, 99, 2000), reshuffle_each_iteration=pick(None, False)),
    lambda data, pick: data.shuffle(99),
    lambda data, pick: data.batch(pick(2, 64, 100), pick(True, False)),
    lambda data, pick: data.repeat(pick(1, 2, 3)),
    lambda data, pick: data.take(pick(-1, 11, 300, 1000)),
    lambda data, pick: data.skip(pick(0, 3)),
    lambda data, pick: data.map(pick(scale, noisy)),
    lambda data, pick: data.filter(lambda _, y: tf.reduce_sum(y) % 7 > 0),
    lambda data, pick: data.cache(),
    lambda data, pick: tuned(data),
    lambda data, pick: data.concatenate(data.skip(pick(0, 5))),
    lambda data, pick: Dataset.zip(data, Dataset.range(900)).map(
        lambda two, n: (two[0], two[1] + n)
    ),
]


@pytest.mark.parametrize("seed", range(*map(int, SEEDS.split(":"))))
def test_random_pipelines(agree, seed):
    """Some are left to TensorFlow, so each seed goes on until one is read directly."""
    direct = []

    def script(attempt):
        chooser, data = random.Random(seed * 100 + attempt), rows()
        stages = chooser.choices(STAGES, k=chooser.randint(2, 5))
        if chooser.random() < 0.8:
            stages.insert(chooser.randint(len(stages) - 2, len(stages)), STAGES[2])
        for stage in stages:
            data = stage(data, lambda *options: chooser.choice(options))
        try:
            iterator = iter(data)
            first = list(itertools.islice(iterator, chooser.choice([1, 15, 999])))
            direct.append(is_direct(iterator))
            return first, iterator.get_next_as_optional().has_value(), list(iterator)
        except tf.errors.InvalidArgumentError:  # Batches of unequal size were batched.
            return []

    for attempt in range(30):
        agree(functools.partial(script, attempt), direct=False, declines=True)
        if any(direct):
            break
    assert any(direct)


def test_unseeded_pass_loses_no_row_at_a_hand_over(compiled):
    tf.random.set_seed(None)
    with compiled(native=False):
        iterator = iter(rows().shuffle(500).map(noisy).batch(50))
        first = [next(iterator) for _ in range(9)]
        assert is_direct(iterator)
        order = np.concatenate([y for _, y in (*first, iterator.get_next(), *iterator)])
    assert sorted(order) == list(Y)
    assert list(order) != list(Y)


def test_cache_keeps_the_first_unseeded_draws(compiled):
    tf.random.set_seed(None)
    with compiled(declines=True):
        data = rows().map(noisy).cache().map(scale).batch(50)
        first, second = (np.concatenate([x for x, _ in data]) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_checkpoints_pass_between_us_and_stock(compiled, tmp_path):
    def save():
        iterator = iter(READ["own seed"]())
        next(iterator)
        path = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "state"))
        return path, next(iterator)[1]

    def resume(path):
        iterator = iter(READ["own seed"]())
        tf.train.Checkpoint(iterator=iterator).read(path).assert_consumed()
        return next(iterator)[1]

    with compiled(native=False):
        path, expected = save()
    np.testing.assert_array_equal(resume(path), expected)
    path, expected = save()
    with compiled(native=False):
        np.testing.assert_array_equal(resume(path), expected)


def test_failing_row_raises_stocks_error_at_its_batch(agree):
    def look_up(x, y):
        return tf.gather(tf.range(1000), y)

    def script():
        batches = []
        with pytest.raises(
            tf.errors.InvalidArgumentError, match=r"(?s)IteratorGetNext.*1000 is not in"
        ):
            batches.extend(rows().map(look_up).batch(90))
        return batches

    agree(script)


def test_map_that_reads_a_variable_is_left(compiled):
    gain = tf.Variable(2.0)
    with compiled(native=False):
        assert not is_direct(iter(rows().map(lambda x, y: x * gain).batch(50)))


def test_saved_model_with_a_shuffled_dataset_opens_on_stock(compiled, tmp_path):
    module = tf.Module()
    with compiled(native=False):
        module.data = READ["own seed"]()
        module.first = tf.function(lambda: next(iter(module.data))[1], input_signature=[])
        tf.saved_model.save(module, str(tmp_path))
    expected = next(iter(READ["own seed"]()))[1]
    np.testing.assert_array_equal(tf.saved_model.load(str(tmp_path)).first(), expected)


@pytest.mark.parametrize("steps", [None, 10])
def test_fit_and_predict(agree, steps):
    def script():
        keras.utils.set_random_seed(1)
        data = rows().map(scale).shuffle(200).batch(50)
        model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
        model.compile("sgd", "mae", jit_compile=False)
        options = {"epochs": 2, "steps_per_epoch": steps, "shuffle": False, "verbose": 0}
        history = model.fit(data, validation_data=data, **options).history
        return history, model.predict(data, verbose=0), next(iter(data))

    agree(script)
