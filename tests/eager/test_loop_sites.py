"""An eager `tf.while_loop`, `map_fn`, `scan` or `foldl` compiles, though it is called only once."""

import pytest

TFP = "import tensorflow_probability as tfp\n"


@pytest.mark.parametrize(
    "loop",
    [
        "tf.while_loop(lambda i, h: i < 30, lambda i, h: (i + 1, tf.tanh(h * w) + 0.1), (0, x))",
        "tf.while_loop(lambda h: tf.reduce_max(h) < 99, lambda h: [h * 1.2 + 0.1], [x])",
        "tf.while_loop(lambda h: True, lambda h: [tf.tanh(h) + w], [x], maximum_iterations=9)",
        "tf.compat.v1.while_loop(lambda h: h < 50, lambda h: h * 2 + 1, [tf.constant(0.5)])",
        "tf.compat.v1.while_loop(lambda h: True, lambda h: h * 2 + 1, [x], maximum_iterations=7)",
        "tf.while_loop(lambda t, h: t < 1, lambda t, h: (t + 0.1, h * t + w), (0.0, x))",
        "tf.while_loop(lambda d: d['i'] < 9, lambda d: [{'i': d['i'] + 1, 'h': d['h'] * w}],"
        " [{'i': tf.constant(0), 'h': x}])",
        "tf.map_fn(lambda row: tf.tanh(row * w) + 1, x)",
        "tf.map_fn(lambda pair: (pair[0] * w, pair[1] + 1), (x, x * 2))",
        "tf.scan(lambda total, row: tf.tanh(total + row * w), x)",
        "tf.scan(lambda total, row: total * 2 + row, x, initializer=w * 1, reverse=True)",
        "tf.foldl(lambda total, row: tf.tanh(total * row) + w, x, initializer=w * 1)",
        "tf.foldr(lambda total, row: total * row + 1, x, initializer=w * 1)",
    ],
)
def test_the_rest_of_a_loop_is_one_call(agree, loop):
    assert agree(f"seen.append({loop})").native_calls == 1


def test_a_long_loop_is_hot_and_a_short_one_is_not(agree):
    script = "seen.append(tf.scan(lambda h, row: tf.tanh(h * w + row), tf.ones([{}, 3])))"
    assert agree(script.format(2000), always=False).native_calls == 1
    assert agree(script.format(40), always=False, least=0).native_calls == 0


def test_variables_and_tensor_arrays_are_written_in_place(agree):
    script = """
        rows = tf.TensorArray("float32", 0, dynamic_size=True)
        def body(i, array):
            w.assign(w * 0.5 + 1)
            return i + 1, array.write(i, w * 2)
        count, same = tf.while_loop(lambda i, _: i < 7, body, (tf.constant(0), rows))
        seen += [count, rows.stack(), same.size(), w]
    """
    agree(script)


@pytest.mark.parametrize(
    "statement", ["seen.append(i)", "calls[0] += 1", "h += np.random.normal()"]
)
def test_each_effect_happens_in_each_iteration(agree, statement):
    script = f"""
        calls = [0]
        def body(i, h):
            {statement}
            return i + 1, tf.tanh(h * w) + 1
        seen += [tf.while_loop(lambda i, _: i < 9, body, (tf.constant(0), x)), calls]
    """
    agree(script, least=0)


def test_reading_a_cleared_element_again_raises(agree):
    script = """
        def body(i, rows):
            w.assign_add(tf.tanh(rows.read(i % 4)))
            return i + 1, rows
        rows = tf.TensorArray("float32", 4).unstack(x)
        try:
            tf.while_loop(lambda i, _: i < 9, body, (tf.constant(0), rows))
        except tf.errors.InvalidArgumentError:
            seen.append("raised")
        seen.append(w)
    """
    assert agree(script, least=0).seen[0] == "raised"


def test_a_shape_may_grow(agree):
    script = (
        "tf.while_loop(lambda h: tf.size(h) < 40, lambda h: [tf.concat([h, h[-1:] + 1], 0)], [w])"
    )
    agree(f"seen.append({script})", least=0, declines=True)


def test_an_error_comes_in_its_iteration_with_the_usual_traceback(agree):
    script = """
        import traceback
        def body(i):
            w.assign_add(tf.gather(x, i))
            return [i + 1]
        try:
            tf.while_loop(lambda i: i < 9, body, [tf.constant(0)])
        except tf.errors.InvalidArgumentError as error:
            seen += [w, [frame.name for frame in traceback.extract_tb(error.__traceback__)][:5]]
    """
    agree(script, least=0, declines=True)


def test_a_tape_follows_the_loop(agree):
    script = """
        with tf.GradientTape() as tape:
            y = tf.foldl(lambda total, row: tf.tanh(total * w + row), x)
        seen.append(tape.gradient(y, w))
    """
    agree(script, least=0, declines=True)


def test_each_solve_of_an_ode_is_one_call(agree):
    script = """
for k in (4.0, 9.0, 16.0):
    slope = lambda t, y: tf.stack([y[1], -k * y[0]])
    start, times = tf.constant([1.0, 0.0], "float64"), np.linspace(0.1, 0.5, 5)
    result = tfp.math.ode.DormandPrince().solve(slope, 0.0, start, solution_times=times)
    seen += [result.states, result.diagnostics.num_ode_fn_evaluations]
"""
    agree(TFP + script, least=3, declines=True)


@pytest.mark.thorough
def test_an_optimizer_and_a_sampler(agree):
    script = """
def value_and_slope(p):
    return tfp.math.value_and_gradient(lambda p: tf.reduce_sum((p - [1, 2, 3]) ** 4 + p * p), p)
seen.append(tfp.optimizer.lbfgs_minimize(value_and_slope, tf.zeros(3, "float64")).position)
target = tfp.distributions.Gamma(3.0, 2.0).log_prob
kernel = tfp.mcmc.HamiltonianMonteCarlo(target, 0.2, 2)
kernel = tfp.mcmc.TransformedTransitionKernel(kernel, tfp.bijectors.Softplus())
seen.append(tfp.mcmc.sample_chain(9, tf.ones(2), kernel=kernel, trace_fn=None, seed=[1, 2]))
"""
    agree(TFP + script, least=2, declines=True)


@pytest.mark.parametrize("between", ["pass", "rows.write(ids[i], total)"])
def test_an_element_that_a_trace_has_cleared_cannot_be_read(agree, between):
    script = f"""
    def f(ids):
        rows, total, i = tf.TensorArray("float32", 4).unstack(x), x[0] * 0, tf.constant(0)
        while i < 3:
            total += tf.tanh(rows.read(ids[i]))
            {between}
            i += 1
        return total
    for step in range(14):
        ids = tf.constant([0, 1, 0] if step == 12 else [0, 1, 3])
        try:
            y = f(ids)
            seen.append(y)
        except tf.errors.InvalidArgumentError:
            seen.append("raised")
    """
    done = agree(script, least=8)
    assert done.native_calls < 20
    assert isinstance(done.seen[12], str) == (between == "pass")
