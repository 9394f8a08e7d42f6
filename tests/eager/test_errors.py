"""Bad input: errors are stock's own, and what cannot be proven safe runs eagerly."""

import pytest


@pytest.mark.parametrize(
    "failing",
    [
        "picked = tf.gather(w, index)",
        "tf.gather(w, index)",
        "size = tf.shape(tf.gather(w, index))",
        "share = 7 // (index - 9)",
    ],
)
def test_error_in_the_middle_of_a_step(agree, failing):
    script = f"""
    import traceback
    steps = tf.Variable(0)
    for i in range(20):
        index = tf.constant([9 if i == 14 else i % 3])
        try:
            steps.assign_add(1)
            before = w * 2
            {failing}
            after = w.assign_add(before / 100) + 0
        except tf.errors.InvalidArgumentError as error:
            first = traceback.extract_tb(error.__traceback__)[0]
            seen += [error.message, first.lineno, first.line, steps + 0, before, after]
    seen += [steps, w]
    """
    assert len(agree(script, least=12).seen) == 8


def test_shape_error_in_a_layer_shows_no_frame_of_ours(agree):
    script = """
    import traceback
    layer = keras.layers.Dense(2)
    [layer(x) for i in range(12)]
    try:
        layer(x[:, :2])
    except ValueError as error:
        seen += [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    """
    agree(script)


def test_function_without_source_runs_eagerly(agree):
    script = """
    exec("def hidden(t):\\n    seen.append(0)\\n    return t * 2")
    for i in range(12):
        y = hidden(x)
        z = tf.tanh(y * w) + 1
    seen.append(z)
    """
    assert {decline.reason for decline in agree(script, declines=True).declined} == {"no_source"}


def test_source_edited_after_import_is_not_trusted(agree, tmp_path):
    script = f"""
    path = {str(tmp_path / "helper.py")!r}
    exec(compile("def f(t): return t * 2 + 1", path, "exec"))
    open(path, "w").write("def f(t): return t * 3 + 1")
    for i in range(12):
        y = tf.tanh(f(x))
    seen.append(y)
    """
    assert agree(script, least=0, declines=True).native_calls == 0


def test_an_op_that_we_lack_joins_the_trace(agree):
    script = """
    for i in range(24):
        a = tf.tanh(x * w) + 1
        b = tf.math.bessel_i0e(a) * tf.math.zeta(a + 2, a + 1)
        c = tf.tanh(b * w) + 1
    seen.append(c)
    """
    assert agree(script, least=22).native_calls == 22


def test_such_an_op_raises_even_if_nothing_uses_its_result(agree):
    script = """
    for i in range(24):
        text = tf.constant("1.5" if i < 20 else "one")
        try:
            a = tf.tanh(x * w) + 1
            tf.strings.to_number(text)
            w.assign(a[0])
        except tf.errors.InvalidArgumentError:
            seen.append(i)
    seen.append(w)
    """
    agree(script, declines=True)


@pytest.mark.parametrize(
    "scope", ["tf.distribute.OneDeviceStrategy('/cpu:0').scope()", "keras.StatelessScope()"]
)
def test_scopes_that_change_meaning_stay_eager(agree, scope):
    script = f"""
    v = keras.Variable(1.0)
    def step():
        v.assign(tf.tanh(v * 2) + 1)
    for i in range(8):
        step()
    with {scope}:
        [step() for i in range(8)]
    seen.append(v)
    """
    assert agree(script).native_calls <= 8
