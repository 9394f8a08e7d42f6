"""`tf.function` calls: variables, errors, shapes, random streams, the policy and the shortcut."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import stepfuse
from stepfuse.backend import core
from stepfuse.backend.fallback import NativeFailure
from stepfuse.frontends.function.dispatch_cache import CALLS_BEFORE_LEARNING
from stepfuse.graph import signature as signatures
from stepfuse.graph.signature import InputType
from stepfuse.jit.function import NativeFunction

ONES = np.ones(4, np.float32)


def adder(variable):
    return tf.function(lambda x: variable.assign_add(x) * 1.0)


def test_snapshots_keep_their_values(compiled):
    start = tf.range(4.0)
    variable = tf.Variable(start)
    add = adder(variable)
    with compiled() as seen:
        first = add(ONES)
        snapshot = variable.read_value()
        add(ONES)
        assert seen.native_calls == 2
    assert start.numpy().tolist() == [0, 1, 2, 3]
    assert first.numpy().tolist() == snapshot.numpy().tolist() == [1, 2, 3, 4]
    assert variable.numpy().tolist() == [2, 3, 4, 5]


def test_variable_in_copy_on_read_mode(compiled):
    variable = tf.Variable(ONES)
    variable.scatter_add(tf.IndexedSlices(tf.ones(1), [2]))
    with compiled():
        adder(variable)(ONES)
    assert tf.gather(variable, [1, 2]).numpy().tolist() == [2, 3]


def test_one_variable_given_twice(compiled):
    @tf.function
    def bump(other):
        with tf.control_dependencies([captured.assign_add(1.0)]):
            bumped = other.assign_add(10.0)
        with tf.control_dependencies([bumped]):
            return bumped + captured

    captured, separate = tf.Variable(0.0), tf.Variable(0.0)
    with compiled() as seen:
        results = [float(bump(v)) for v in (separate, captured, captured, separate, separate)]
        assert seen.native_calls == 3  # Each change of pattern costs one call on TensorFlow.
    assert results == [11, 24, 46, 44, 55]


def test_reshaped_variable_raises_as_stock(compiled):
    variable = tf.Variable(ONES)
    add = adder(variable)
    with compiled(declines=True):
        add(ONES)
        tf.raw_ops.AssignVariableOp(resource=variable.handle, value=tf.ones(3))
        with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
            add(ONES)
    assert variable.numpy().tolist() == [1, 1, 1]


def test_failure_names_the_line_and_leaves_stock_state(compiled):
    count = tf.Variable(0)

    @tf.function
    def pick(index):
        with tf.control_dependencies([count.assign_add(1)]):
            return tf.gather(tf.range(3.0), index)

    with compiled() as seen:
        pick(tf.constant(1))
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"not in \[0, 3\)") as raised:
            pick(tf.constant(3))
        assert float(pick(tf.constant(2))) == 2
        assert seen.native_calls == 2
    assert __file__ in raised.value.message
    assert str(core.PACKAGE) not in raised.value.message
    assert not isinstance(raised.value.__context__, NativeFailure)
    assert int(count) == 3


def test_many_lengths_share_one_program(compiled):
    total = tf.function(
        lambda a, b: tf.reduce_sum(a * b), input_signature=[tf.TensorSpec([None])] * 2
    )
    with compiled() as seen:
        for length in range(2, 40):
            assert float(total(tf.ones(length), tf.fill([length], 2.0))) == 2 * length
        assert seen.native_calls == 38
    programs = NativeFunction.of(total.get_concrete_function())._programs.values()
    assert len({program.binary for program in programs}) == 2  # The first length was hot at once.


def test_a_signature_with_several_open_sizes_gets_one_program(compiled):
    total = tf.function(tf.reduce_sum, input_signature=[tf.TensorSpec([None, None])])
    with compiled() as seen:
        for length in (7, 9, 7, 8, 3):
            assert float(total(tf.ones((4, length)))) == 4 * length
        assert seen.native_calls == 5
    programs = NativeFunction.of(total.get_concrete_function())._programs.values()
    assert len({program.binary for program in programs}) == 1


def test_extents_that_were_always_equal_share_a_symbol():
    seen = [(InputType(1, (n, 3, n + 1)), InputType(1, (n, -1))) for n in (4, 5)]
    assert [entry.extents for entry in signatures.with_symbols(seen)] == [(-1, 3, -2), (-1, -3)]


def test_large_constants_are_inputs(compiled):
    def scaled_by(table):
        return tf.function(lambda x: x * table + np.full(1000, -0.0, np.float32))

    tables = np.random.default_rng(0).random((2, 1000), np.float32)
    functions = [scaled_by(table) for table in tables]
    one = tf.constant(1.0)
    with compiled():
        np.testing.assert_array_equal([function(one) for function in functions], tables)
        natives = [NativeFunction.of(f.get_concrete_function(one)) for f in functions]
        assert len({native.program_for([one]).binary.program_set for native in natives}) == 1


def seeded_draws():
    @tf.function(input_signature=[tf.TensorSpec([None])])
    def draw(x):
        return x + tf.random.uniform(tf.shape(x)) + tf.random.uniform([], seed=3)

    tf.random.set_seed(1)
    draws = [draw(tf.zeros(length)) for length in (2, 3, 2)]
    with stepfuse.disabled():
        draws.append(draw(tf.zeros(3)))
    tf.random.set_seed(2)
    draws += [draw(tf.zeros(length)) for length in (3, 2)]
    tf.random.set_seed(None)
    return np.concatenate(draws)


def test_seeded_streams_span_shapes_and_restart_with_the_seed(compiled):
    expected = seeded_draws()
    with compiled() as seen:
        np.testing.assert_array_equal(seeded_draws(), expected)
        assert seen.native_calls == 6


def test_seeded_streams_that_began_on_stock_stay_there(compiled):
    def make():
        return tf.function(lambda: tf.random.uniform([2], seed=4))

    reference, draw = make(), make()
    expected = [reference(), reference()]
    first = draw()
    with compiled(native=False, declines=True) as seen:
        np.testing.assert_array_equal([first, draw()], expected)
        assert [decline.reason for decline in seen.declined] == ["seeded_random"]


def test_unseeded_draws_differ(compiled):
    tf.random.set_seed(None)
    functions = [tf.function(lambda: tf.random.uniform([4])) for _ in range(2)]
    with compiled():
        assert len({tuple(draw().numpy()) for draw in functions * 2}) == 4


@pytest.mark.parametrize("seed", [None, 5], ids=["direct", "op"])
def test_repeat_counts_up_and_stops_at_a_failure(compiled, seed):
    total = tf.Variable(0.0)

    @tf.function
    def step(position):
        noise = tf.floor(tf.random.uniform([], seed=seed))
        return total.assign_add(tf.gather([1.0, 2.0, 4.0, 8.0], position) + noise)

    concrete = step.get_concrete_function(tf.TensorSpec([], tf.int64))
    inputs = [tf.constant(1, tf.int64), *concrete.captured_inputs]
    with compiled() as seen:
        program = NativeFunction(concrete).program_for(inputs)
        assert float(program.repeat(inputs, 0, 2)[0]) == 6
        assert seen.native_calls == 1
        with pytest.raises(NativeFailure) as raised:
            program.repeat(inputs, 0, 9)
        with pytest.raises(NativeFailure):
            program.run([tf.constant(1.0), *inputs[1:]])
    assert (raised.value.completed, float(total), int(inputs[0])) == (3, 20, 1)


def test_denormals_are_flushed_only_inside(compiled):
    with compiled():
        assert float(tf.function(lambda x: x * x)(tf.constant(1e-20))) == 0
    assert np.float32(1e-20) * np.float32(1e-20) > 0


def test_compiles_only_once_hot(compiled, empty_cache):
    function = tf.function(lambda x: x * 7.25 + 0.125)
    x = tf.constant(ONES)
    with compiled(always=False) as seen:
        for _ in range(50):
            function(x)
        assert seen.native_calls == 0
        for _ in range(1000):
            function(x)
        before = seen.native_calls
        tf.function(lambda x: x * 7.25 + 0.125)(x)  # Ready, so used from its first call.
        assert seen.native_calls == before + 1


def test_equal_functions_share_the_cost_of_compiling(compiled):
    counts = []
    for _ in range(12):
        function = tf.function(lambda x: x * 7.75 + 0.375)
        with compiled(always=False, native=False) as seen:
            assert [float(function(tf.constant(1.0))) for _ in range(50)] == [8.125] * 50
        counts.append(seen.native_calls)
    assert (counts[0], counts[-1]) == (0, 50)


def test_a_long_loop_pays_at_its_first_call(compiled):
    @tf.function
    def count(limit):
        return tf.while_loop(lambda i, x: i < limit, lambda i, x: (i + 1, x + 0.5), (0, 0.0))[1]

    with compiled(always=False):
        assert float(count(tf.constant(1_000_000))) == 500_000


def test_threads_share_a_function(compiled):
    variable = tf.Variable(np.zeros(4, np.float32))
    add, x = adder(variable), tf.constant(ONES)
    with compiled() as seen, ThreadPoolExecutor(8) as threads:
        totals = list(threads.map(lambda _: float(add(x)[0]), range(2000)))
        assert seen.native_calls == 2000
    assert sorted(totals) == list(range(1, 2001))


def test_tapes_and_traces_see_the_original(compiled):
    square, x = tf.function(lambda x: x * x), tf.constant(3.0)
    with compiled():
        for _ in range(2 * CALLS_BEFORE_LEARNING):
            square(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = square(x)
        with tf.autodiff.ForwardAccumulator(x, tf.constant(1.0)) as forward:
            z = square(x)
        outer = tf.function(lambda x: square(x)).get_concrete_function(x)
        assert float(tape.gradient(y, x)) == float(forward.jvp(z)) == 6
    assert "Stepfuse" not in str(outer.graph.as_graph_def())


class Scale:
    def __init__(self, factor):
        self.factor = factor


def test_dispatch_cache_follows_every_kind_of_argument(compiled):
    def body(pair, scale, *, named, flag=False):
        result = (pair[0] - pair[1]) * scale.factor + named["b"] - 2 * named["a"]
        return {"result": -result if flag else result, "nothing": None}

    a, b, c = (tf.constant(value) for value in (1.0, 10.0, 100.0))
    double, triple, variable = Scale(2.0), Scale(3.0), tf.Variable(7.0)
    five, six = np.array(5, np.float32), np.float32(6)
    calls = [
        (((a, a), double), {"named": {"a": a, "b": a}}),
        (((a, b), double), {"named": {"b": c, "a": a + 1}}),
        (((b, a), triple), {"named": {"a": c, "b": a + 1}}),
        (((five, six), double), {"named": {"b": c, "a": b}, "flag": True}),
        (([variable, 4.0], double), {"flag": True, "named": {"b": c, "a": b}}),
    ]
    function = tf.function(body)
    with compiled():
        for args, kwargs in calls * (3 * CALLS_BEFORE_LEARNING):
            got = function(*args, **kwargs)
            assert (float(got["result"]), got["nothing"]) == (body(*args, **kwargs)["result"], None)
        assert sum(route is not None for route in function._stepfuse_routes.values()) == 4
        tf.config.run_functions_eagerly(True)
        double.factor = 0.0
        eager = function(*calls[1][0], **calls[1][1])
        tf.config.run_functions_eagerly(False)
    assert float(eager["result"]) == 96


def halve(x):
    return x / 2


def test_hot_functions_can_be_copied_and_freed(compiled):
    variable = tf.Variable(ONES)
    plain, add = tf.function(halve), adder(variable)
    with compiled():
        for _ in range(2 * CALLS_BEFORE_LEARNING):
            plain(tf.constant(1.0)), add(ONES)
        assert float(copy.copy(plain)(tf.constant(3.0))) == 1.5
    assert pickle.loads(pickle.dumps(plain._stepfuse_routes)) == {}
    handle = weakref.ref(variable.handle)
    del variable, add
    gc.collect()
    assert handle() is None


def test_dispatch_cache_takes_sparse_and_ragged_arguments(compiled):
    def body(sparse, ragged):
        return tf.sparse.to_dense(sparse) * sparse.shape[0], (ragged * 2).to_tensor()

    rows = tf.ragged.constant([[1.0, 2.0], [3.0]])
    calls = [
        (tf.SparseTensor([[1]], [2.0], [3]), rows),
        (tf.SparseTensor([[0]], [5.0], [4]), rows),
        (tf.SparseTensor([[2]], [7.0], [3]), tf.ragged.constant([[], [4.0, 5.0, 6.0]])),
        (tf.SparseTensor([[2]], [7.0], [3]), tf.RaggedTensor.from_row_lengths(rows, [0, 2])),
    ]
    function, expected = tf.function(body), [body(*arguments) for arguments in calls]
    with compiled():
        for _ in range(3 * CALLS_BEFORE_LEARNING):
            for arguments, results in zip(calls, expected, strict=True):
                for ours, theirs in zip(function(*arguments), results, strict=True):
                    np.testing.assert_array_equal(ours, theirs, strict=True)
    assert sum(route is not None for route in function._stepfuse_routes.values()) == 3
