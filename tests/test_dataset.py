"""The functions of `Dataset.map` and `filter`."""

import numpy as np
import pytest
import tensorflow as tf

from stepfuse.backend import core, ops
from stepfuse.compat.private import context

Dataset = tf.data.Dataset


def polish(i):
    return tf.cast(i * i, tf.float32) * 0.5 + tf.range(3.0)


def contents(dataset):
    return np.array(list(dataset.as_numpy_iterator()))


@pytest.mark.parametrize("parallel", [None, 4])
def test_map_and_filter(compiled, parallel):
    def make():
        return Dataset.range(60).filter(lambda i: i % 3 > 0).map(polish, parallel)

    expected = contents(make())
    with compiled() as seen:
        np.testing.assert_array_equal(contents(make()), expected)
        assert seen.native_calls == 100


@pytest.mark.parametrize(("parallel", "threads"), [(None, 2), (tf.data.AUTOTUNE, 1)])
def test_calls_side_by_side_take_one_core_each(compiled, monkeypatch, parallel, threads):
    asked, compile_graph = set(), core.compile_graph
    monkeypatch.setattr(ops, "thread_count", lambda: 2)
    monkeypatch.setattr(
        core, "compile_graph", lambda *a, **k: asked.add(a[1]) or compile_graph(*a, **k)
    )
    with compiled():
        contents(Dataset.range(4).map(polish, parallel))
    assert asked == {threads}


@pytest.mark.parametrize("parallel", [None, tf.data.AUTOTUNE])
@pytest.mark.parametrize("traced", [False, True])
def test_tensorflow_may_fuse_compiled_stages(compiled, parallel, traced):
    options = tf.data.Options()
    for name in ("map_fusion", "filter_fusion", "map_and_filter_fusion", "filter_parallelization"):
        setattr(options.experimental_optimization, name, True)

    def total():
        data = Dataset.range(40, output_type=tf.int32).filter(lambda i: i % 3 > 0)
        data = data.filter(lambda i: i % 5 > 0).map(lambda i: i * 3, parallel).map(polish, parallel)
        data = data.filter(lambda row: row[0] > 20).map(tf.sqrt, parallel).batch(4)
        data = data.with_options(options)

        def add_up():
            return data.reduce(0.0, lambda so_far, rows: so_far * 0.5 + tf.reduce_sum(rows))

        return (tf.function(add_up) if traced else add_up)()

    expected = total()
    with compiled(declines=traced):
        np.testing.assert_allclose(total(), expected, rtol=1e-6)


def test_a_map_that_is_all_native_is_not_optimized_for_each_iterator(compiled):
    def is_spared(function):
        [ours] = Dataset.range(3).map(function)._map_func.function._stepfuse_derived
        return "experimental_ints_on_device" in context.context().get_function_def(ours.name).attr

    with compiled(native=False, declines=True):
        assert is_spared(polish)
        assert not is_spared(lambda i: polish(i) + tf.cast(tf.timestamp(), "float32"))


def test_such_a_map_may_return_int32(compiled):
    def make():
        return Dataset.range(3).map(lambda i: (polish(i), tf.cast(i, tf.int32))).map(lambda _, i: i)

    with compiled():
        assert [*map(int, make())] == [0, 1, 2]


def test_elements_of_varying_length_and_a_variable(compiled):
    scale = tf.Variable(2)
    rows = Dataset.range(1, 6, output_type=tf.int32).map(tf.range)
    with compiled():
        sums = rows.map(lambda row: tf.reduce_sum(row * scale))
        assert contents(sums).tolist() == [0, 2, 6, 12, 20]
        scale.assign(1)
        assert contents(sums).tolist() == [0, 1, 3, 6, 10]


@pytest.mark.parametrize("whole", [True, False])
def test_each_iterator_has_its_own_streams(compiled, whole):
    def jitter(i):
        number = tf.cast(i, tf.float32) if whole else tf.strings.to_number(tf.as_string(i))
        return number + tf.cond(i > 1, lambda: tf.random.uniform([], seed=2), lambda: 0.0)

    def draws():
        dataset = Dataset.range(4).map(jitter).repeat(2)
        return [*contents(Dataset.zip(dataset, dataset)).ravel(), *contents(dataset)]

    expected = draws()
    with compiled(declines=not whole):
        assert draws() == expected


def test_a_bad_element_raises_as_stock_and_the_next_one_works(compiled):
    with compiled() as seen:
        elements = iter(Dataset.from_tensor_slices([0, 5, 1]).map(lambda i: tf.gather([7, 8], i)))
        assert int(next(elements)) == 7
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"5 is not in \[0, 2\)"):
            next(elements)
        assert int(next(elements)) == 8
        assert seen.native_calls == 2


def test_iterator_checkpoint_restores_on_stock(compiled, tmp_path):
    with compiled():
        elements = iter(Dataset.range(9).map(polish))
        next(elements), next(elements)
        path = tf.train.Checkpoint(elements=elements).write(tmp_path / "iterator")
    restored = iter(Dataset.range(9).map(polish))
    tf.train.Checkpoint(elements=restored).read(path).assert_consumed()
    np.testing.assert_array_equal(next(restored), polish(2))


def test_serialized_forms_hold_the_original(compiled, tmp_path):
    def make():
        return Dataset.range(4).map(lambda i: tf.cond(i > 1, lambda: polish(i), lambda: -polish(i)))

    # With a branch in the function, TensorFlow 2.19's own fingerprint varies from run to run.
    expected, fingerprint = contents(make()), Dataset.range(4).map(polish).fingerprint()
    with compiled():
        holder = tf.Module()
        holder.dataset = dataset = make()
        tf.saved_model.save(holder, str(tmp_path / "saved"))
        graph = tf.raw_ops.DatasetToGraphV2(input_dataset=dataset._variant_tensor)
        assert Dataset.range(4).map(polish).fingerprint() == fingerprint
        np.testing.assert_array_equal(contents(dataset), expected)
        np.testing.assert_array_equal(contents(dataset.snapshot(str(tmp_path / "shot"))), expected)
    for content in (graph.numpy(), (tmp_path / "saved/saved_model.pb").read_bytes()):
        assert b"Stepfuse" not in content
        assert b"_stepfuse" not in content
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph)
    rebuilt = tf.data.experimental.from_variant(variant, dataset.element_spec)
    np.testing.assert_array_equal(contents(rebuilt), expected)


def test_only_maps_that_pay_are_compiled(compiled):
    def walk(i):
        return tf.while_loop(lambda n, _: n < 5000, lambda n, x: (n + 1, x + 2), (0, i))[1]

    with compiled(always=False) as seen:
        contents(Dataset.range(20).map(polish))
        assert seen.native_calls == 0
        assert contents(Dataset.range(20).map(walk))[-1] == 10019
        assert seen.native_calls == 20
