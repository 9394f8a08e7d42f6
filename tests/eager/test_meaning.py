"""What Python and eager TensorFlow can tell apart, though a graph cannot."""

import signal


def test_a_branch_passes_on_the_object_itself(agree):
    script = """
    def step(a, b):
        y = tf.tanh(a * w)
        chosen = a if tf.reduce_sum(y) > 0 else b
        return chosen, y * 2
    for i in range(20):
        a, b = x * (i % 3 - 1), x + 1
        chosen, _ = step(a, b)
        seen.append([chosen is a, chosen is b, chosen])
    """
    agree(script, least=10, declines=True)


def test_a_late_tape_sees_only_the_backward_pass(agree):
    script = """
    for i in range(20):
        with tf.GradientTape() as first:
            y = tf.sin(x * w) * w * w
            float(y[0, 0])
        with tf.GradientTape() as second:
            float(y[0, 1])
            slope = first.gradient(y, w)
            float(slope[0])
        seen.append(second.gradient(slope, w))
    """
    agree(script, least=10, declines=True)


def test_a_local_that_is_never_read_is_bound(agree):
    script = """
    import sys
    def peek():
        return sys._getframe(1).f_locals.get("hidden")
    def step(t):
        hidden = tf.tanh(t * w)
        y = hidden * 2 + 1
        return y, peek()
    seen += [step(x * i) for i in range(12)]
    """
    agree(script, least=6)


def test_an_unused_op_checks_sizes_that_vary(agree):
    script = """
    def step(a, b):
        a + b
        return tf.tanh(a * 2) + tf.reduce_sum(b)
    for n, m in [(n, n) for n in range(2, 40)] + [(5, 6), (7, 7)]:
        try:
            seen.append(step(tf.ones(n), tf.ones(m)))
        except tf.errors.InvalidArgumentError:
            seen.append("refused")
    """
    agree(script, least=6, declines=True)


def test_a_replaced_function_is_called(agree):
    script = """
    def step(t):
        return layer(t * w) + 1
    layer, stock = keras.layers.ReLU(), keras.layers.ReLU.call
    try:
        for i in range(24):
            if i == 16:
                keras.layers.ReLU.call = lambda self, inputs: tf.sin(inputs)
            seen.append(step(x))
    finally:
        keras.layers.ReLU.call = stock
    """
    agree(script, least=10, declines=True)


def test_numpy_raises_where_it_was_told_to(agree):
    script = """
    def step(t, scale):
        return tf.tanh(t * w) * (np.float32(1) / scale) + 1
    with np.errstate(divide="raise"):
        for scale in np.float32([2] * 9 + [0] * 9 + [4] * 9):
            try:
                seen.append(step(x, scale))
            except FloatingPointError:
                seen.append("refused")
    """
    agree(script, least=6)


def test_ctrl_c_in_a_native_call_leaves_its_names_bound(agree, compiled):
    script = """
    count, square = tf.Variable(0.0), tf.eye(1500)
    def step(arm):
        arm()
        try:
            before = tf.reduce_max(square @ square @ square) + count
            count.assign_add(1.0)
            float(count)
        except KeyboardInterrupt:
            return float(before), float(count)
    seen += [step(int) for _ in range(5)]
    """
    step = agree(script).step
    stock = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with compiled():
            assert step(lambda: signal.setitimer(signal.ITIMER_REAL, 0.02)) == (6, 6)
    finally:
        signal.signal(signal.SIGALRM, stock)


def test_a_signal_never_falls_between_a_native_call_and_its_names(agree, compiled):
    """On stock, `after` lags behind `count` only while the statement that sets it is running."""
    script = """
    count = tf.Variable(0.0)
    def spin(iterations):
        before = after = tf.identity(count)
        try:
            for _ in range(iterations):
                before = tf.tanh(count) * 0 + count
                count.assign_add(1.0)
                after = before + 1
                float(after)
        except KeyboardInterrupt:
            pass
        return float(count) - float(before), float(count) - float(after)
    seen += [spin(9) for _ in range(3)]
    """
    spin = agree(script).spin

    def interrupt(_number, frame):
        while frame and frame.f_code is not spin.__code__:
            frame = frame.f_back
        if frame and "_" in frame.f_locals:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    stock = signal.signal(signal.SIGALRM, interrupt)
    try:
        with compiled():
            lags = set()
            for attempt in range(200):
                signal.setitimer(signal.ITIMER_REAL, 1e-3 + attempt * 1e-6, 1e-3)
                lags.add(spin(1 << 20))
        assert signal.getsignal(signal.SIGALRM) is interrupt
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, stock)
    assert lags <= {(1, 0), (0, 0), (1, 1)}
