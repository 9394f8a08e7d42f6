"""Ops that we lack, strings and lookup tables, inside whole native programs."""

import numpy as np
import pytest
import tensorflow as tf
from differential import Compiled, check, check_failure, random, uses_onednn, with_gradients

WORDS = np.array([["fig", "", "é" * 40], ["Plum", "fig", "a\0b"]], object)


def call_outs(compiled, *inputs):
    return compiled.program(inputs).binary.compilation.call_out_count


def static_table():
    entries = tf.lookup.KeyValueTensorInitializer(["fig", "Plum"], [3, 5])
    return tf.lookup.StaticHashTable(entries, -1)


def symmetric(x):
    return x @ tf.linalg.matrix_transpose(x) + tf.eye(4)


def ctc_loss(logits):
    labels = tf.sparse.from_dense(tf.constant([[1, 2, 0], [2, 2, 1]]))
    return tf.compat.v1.nn.ctc_loss(labels, logits, [6, 5])


def decoded(decoder):
    return lambda logits: tf.sparse.to_dense(decoder(logits, [6, 5])[0][0])


def kept_boxes(corners):
    boxes = tf.concat([corners[:, :2], corners[:, :2] + 1], 1)
    return tf.gather(boxes, tf.image.non_max_suppression(boxes, corners[:, 2], 5, 0.2))


LACKING = {
    "svd": (with_gradients(lambda x: tf.linalg.svd(x)[1]), (3, 5, 4)),
    "qr": (with_gradients(lambda x: tf.linalg.qr(x)[0]), (5, 4)),
    "eigh": (with_gradients(lambda x: tf.linalg.eigh(symmetric(x))[0]), (4, 4)),
    "eig": (lambda x: tf.abs(tf.linalg.eig(x)[0]), (4, 4)),
    "ctc loss": (with_gradients(ctc_loss), (6, 2, 4)),
    "greedy": (decoded(tf.nn.ctc_greedy_decoder), (6, 2, 4)),
    "beam": (decoded(tf.nn.ctc_beam_search_decoder), (6, 2, 4)),
    "pool": (with_gradients(lambda x: tf.nn.max_pool3d(x, 2, 2, "SAME")), (2, 4, 5, 4, 3)),
    "suppression": (kept_boxes, (20, 3)),
    "bessel": (with_gradients(lambda x: tf.math.bessel_i0e(x) * tf.math.bessel_i1(x)), (7,)),
}


@pytest.mark.parametrize("name", LACKING)
def test_an_op_that_we_lack_is_called_from_one_program(name):
    function, shape = LACKING[name]
    x = random(*shape)
    assert call_outs(check(function, x, tolerance=1e-4), x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_loop_around_such_an_op_stays_whole(dynamic):
    def smoothed(rows):
        return tf.scan(lambda state, row: tf.linalg.qr(state + row)[1] / 2, rows)

    x = random(40, 3, 3)
    assert call_outs(check(smoothed, x, dynamic=dynamic, tolerance=1e-4), x) > 1


def test_a_kernel_that_fails_leaves_the_variables_alone():
    total = tf.Variable(0.0)
    good, bad = (np.array(["1.5", last], object) for last in ("2", "two"))
    add = lambda text: total.assign_add(tf.reduce_sum(tf.strings.to_number(text)))  # noqa: E731
    check_failure(add, [good], [bad])


STRINGS = {
    "moved": lambda x: [tf.transpose(x), x[::-1, 1:], tf.concat([x, [["a", "b", "c"]]], 0)],
    "padded": lambda x: [tf.pad(x, [[1, 0], [0, 2]]), tf.zeros_like(x), tf.fill([2], x[0, 2])],
    "chosen": lambda x: tf.where(x == "fig", tf.strings.upper(x), "other"),
    "split": lambda x: tf.strings.split(tf.strings.reduce_join(x, 1, separator=" ")).to_tensor(),
    "looped": lambda x: tf.foldl(lambda text, row: text + row[0] + ",", x, tf.constant("")),
    "mapped": lambda x: tf.map_fn(lambda row: tf.strings.lower(row), x),
    "branch": lambda x: tf.cond(x[0, 0] == "fig", lambda: x + "s", lambda: x),
    "hashed": lambda x: tf.strings.to_hash_bucket_fast(x, 11) * 2,
    "none": lambda x: tf.strings.lower(x[:0]),
}


@pytest.mark.parametrize("name", STRINGS)
def test_strings(name):
    check(STRINGS[name], WORDS, dynamic=name in ("chosen", "looped", "mapped"))


def test_a_string_out_of_range_is_never_read():
    def length(words, index):
        return tf.strings.length(tf.gather(words, index))

    check_failure(length, [WORDS[0], np.int64(2)], [WORDS[0], np.int64(1 << 40)])


def test_functions_that_differ_only_in_a_list_of_strings_stay_apart():
    def cross(separator):
        return tf.function(lambda x: tf.strings.join([x, x], separator))

    first, second = cross(","), cross(";")
    check(lambda x: [first(x), second(x)], WORDS)


def test_a_table_that_changes_is_seen():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 0.0])
    compiled = check(lambda words: table.lookup(words) + tf.cast(table.size(), "float32"), WORDS)
    table.insert(["fig"], [[1.0, 2.0]])
    compiled.check([WORDS])
    assert compiled.native([WORDS])[0][0, 0].numpy().tolist() == [2, 3]


def test_a_table_that_the_function_changes_keeps_its_order(compiled):
    def run():
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)

        @tf.function
        def count(word):
            table.insert(word, tf.tanh(table.lookup(word)) + 1)
            return table.lookup(word) * 2

        return [float(count(tf.constant(word))) for word in "abaab"]

    expected = run()
    with compiled(declines=True):
        np.testing.assert_allclose(run(), expected, 1e-6)


def test_a_table_is_read_in_a_loop():
    table = static_table()
    check(lambda words: tf.map_fn(table.lookup, words, fn_output_signature=tf.int32), WORDS)


def test_a_variable_of_strings_stays_with_tensorflow():
    name = tf.Variable("fig")
    assert Compiled(lambda x: x + name, [WORDS]).program_or_none([WORDS]) is None


def test_a_function_of_nothing_but_call_outs_stays_with_tensorflow(compiled):
    @tf.function
    def bessel(x):
        for _ in range(60):
            x = tf.math.bessel_i0e(x)
        return x

    concrete = bessel.get_concrete_function(tf.ones(2))
    with compiled(always=False, native=False, declines=True) as seen:
        concrete(tf.ones(2))
        vars(concrete._inference_function)["_stepfuse"].expect(1 << 20)
        concrete(tf.ones(2))
    assert [decline.reason for decline in seen.declined] == ["mostly_call_outs"]


@pytest.mark.thorough
def test_a_call_out_needs_no_second_thread_of_tensorflows(python):
    script = """if True:
        import stepfuse, tensorflow as tf
        from stepfuse.diagnostics import report
        from stepfuse.settings import settings
        tf.config.threading.set_inter_op_parallelism_threads(1)
        tf.config.threading.set_intra_op_parallelism_threads(1)
        stepfuse.enable()
        settings.always = True
        rows = tf.data.Dataset.from_tensor_slices(tf.ones([9, 3, 3]))
        print(sum(1 for _ in rows.map(lambda x: tf.linalg.svd(x + 1)[0] * 2)))
        print(report.counters.native_calls)
    """
    assert python("-c", script).stdout.split() == ["9", "9"]


def test_a_huge_product_calls_onednn_and_its_step_stays_native():
    weights = np.full((4096, 4096), 0.5, "float32")
    compiled = Compiled(lambda x: tf.nn.relu(x @ x + 1), [weights])
    assert np.all(compiled.native([weights])[0] == 1025)
    assert call_outs(compiled, weights) == uses_onednn()


def test_a_kernel_neither_writes_nor_keeps_an_operand_that_it_is_lent():
    def twice(x):
        same = tf.raw_ops.DebugGradientIdentity(input=tf.sin(x))
        return tf.math.bessel_i0e(x) + x, tf.cos(x)[::-1] + same[::-1], same

    inputs = [random(300, 300)]
    assert call_outs(check(twice, *inputs), *inputs) == 2
