"""A model that is built again takes over the traces of the one before, if nothing differs."""

import gc

import pytest

from stepfuse.frontends.eager.interpret import tracer

FOLDS = """
import weakref, {package} as keras
layers, models = keras.layers, []
class Net(keras.Model):
    def __init__(self, scale=1.0):
        super().__init__()
        self.one, self.other, self.scale = layers.Dense(4, "tanh"), layers.Dense(3), scale
    def call(self, rows, training=False):
        return self.other(self.one(rows)) * self.scale
def stack(activation="tanh", momentum=0.9, penalty=0.01):
    first = layers.Dense(4, activation, kernel_regularizer=keras.regularizers.L2(penalty))
    normal = layers.BatchNormalization(momentum=momentum)
    return keras.Sequential([keras.Input([3]), first, normal, layers.Dense(3)])
def wired(flip=False, tied=False):
    given, first = keras.Input([3]), layers.Dense(3)
    sides = [first(given), (first if tied else layers.Dense(3))(layers.ReLU()(given))]
    return keras.Model(given, layers.Subtract()(sides[::-1] if flip else sides))
def fold(model, **options):
    optimizer, mean = keras.optimizers.SGD(0.05, 0.5, **options), keras.metrics.Mean()
    for i in range(8):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - x) ** 2) + sum(model.losses)
            {between}
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
        mean.update_state(loss)
    seen.append([mean.result(), model.get_weights()])
    models.append(weakref.ref(model))
def seeded(make, seed, **options):
    keras.utils.set_random_seed(seed)
    return make(**options)
"""


@pytest.fixture
def traces(monkeypatch):
    made, trace = [], tracer.Trace
    monkeypatch.setattr(tracer, "Trace", lambda *args: made.append(0) or trace(*args))
    return made


def run(agree, script, package="keras", between=""):
    return agree(FOLDS.format(package=package, between=between) + script)


@pytest.mark.parametrize(
    ("package", "make", "between"),
    [
        *(("keras", make, "") for make in ("Net", "stack", "wired")),
        *(("tf_keras", make, "") for make in ("Net", "wired")),
        ("keras", "Net", "seen.extend([i])"),
    ],
)
def test_later_folds_are_native_without_a_trace(agree, traces, package, make, between):
    pytest.importorskip(package)
    script = f"for seed in range(FOLDS):\n    fold(seeded({make}, seed))"
    few = run(agree, script.replace("FOLDS", "2"), package, between)
    count = len(traces)
    many = run(agree, script.replace("FOLDS", "5"), package, between)
    # The metric's update may get one of its own, from the first iterations, which build a model.
    assert len(traces) - count <= count + 1
    assert many.native_calls >= few.native_calls + 3 * 7
    gc.collect()
    assert [model() for model in many.models] == [None] * 5


@pytest.mark.parametrize(
    ("make", "change"),
    [
        ("Net", "Net(scale=2.0)"),
        ("stack", "stack('relu')"),
        ("stack", "stack(momentum=0.5)"),
        ("stack", "stack(penalty=0.5)"),
        ("stack", "stack(), nesterov=True"),
        ("stack", "stack(), clipnorm=0.01"),
        ("wired", "wired(flip=True)"),
        ("wired", "wired(tied=True)"),
    ],
)
def test_a_model_that_differs_gives_its_own_results(agree, make, change):
    run(agree, f"fold({make}())\nfold({make}())\nfold({change})\nfold({make}())")


@pytest.mark.parametrize(
    "change",
    [
        "Net.call = lambda self, rows, training=False: self.other(self.one(-rows))",
        "Net.gain = 3.0",
        "Net.scale = property(lambda self: 3.0, lambda self, _: None)",
    ],
)
def test_a_class_that_has_changed_gives_its_own_results(agree, change):
    start = "Net.gain, call = 1.0, Net.call\n"
    start += "Net.call = lambda self, rows, training=False: call(self, rows) * self.gain\n"
    run(agree, f"{start}fold(Net())\nfold(Net())\n{change}\nfold(Net())")


def test_names_count_where_the_script_looks_at_them(agree):
    script = """
    def build(first, second):
        dense = keras.layers.Dense
        return keras.Sequential([keras.Input([3]), dense(3, name=first), dense(3, name=second)])
    for names in [("part_1", "part_2"), ("part_2", "part_1"), ("part_3", "part_1")]:
        model = build(*names)
        for i in range(6):
            chosen = tf.sin(model.get_layer("part_1")(x)) + model(x)
            scaled = tf.cos(model(x)) * (2.0 if model.layers[0].name.endswith("2") else 1.0)
            seen.append([chosen, scaled])
    """
    agree(script, least=9)


def test_live_models_share_a_site(agree, traces):
    script = """
    def build():
        return keras.Sequential([keras.Input([3]), keras.layers.Dense(2, "tanh")])
    members = [build() for _ in range(12)]
    for i in range(6):
        for member in members:
            answer = tf.nn.softmax(member(x) * 2)
            seen.append(answer)
    """
    agree(script, least=60)
    assert len(traces) <= 6
