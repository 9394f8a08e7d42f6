"""TensorFlow Probability's distributions inside runs."""

import pytest

IMPORT = "import tensorflow_probability as tfp; tfd = tfp.distributions\n"
MOMENTS = "d.entropy(), d.mean(), d.stddev(), tfd.kl_divergence(d, make(x))"
THOROUGH = [
    ("Bernoulli(logits=h)", "d.sample()", MOMENTS),
    ("Beta(tf.exp(h), 2.0)", "tf.sigmoid(x)", "d.mean(), d.stddev()"),
    ("Dirichlet(tf.exp(h))", "tf.nn.softmax(x)", MOMENTS),
    ("Gamma(tf.exp(h), 2.0)", "x + 2", MOMENTS),
    ("Independent(tfd.Normal(h, [1.0, 2.0, 3.0]), 1)", "d.sample(2)", MOMENTS),
    ("Laplace(h, 0.5)", "d.sample()", MOMENTS),
    ("Logistic(h, 0.5)", "d.sample()", "d.cdf(x), d.variance()"),
    ("MixtureSameFamily(tfd.Categorical(h), tfd.Normal(h, 1.0))", "d.sample()", "d.mean()"),
    ("OneHotCategorical(h)", "d.sample()", "d.mode(), d.entropy()"),
    ("Poisson(log_rate=h)", "tf.round(x + 2)", "d.mean(), d.prob(1.0)"),
    ("StudentT(3.0, h, 1.5)", "x", "d.mean(), d.variance()"),
    ("Uniform(h - 9, h * h + 9)", "d.sample()", "d.entropy(), d.cdf(x)"),
]


@pytest.mark.parametrize(
    ("distribution", "value", "others"),
    [
        ("Normal(h, tf.exp(h))", "d.sample()", MOMENTS),
        ("Categorical(probs=tf.nn.softmax(h))", "d.sample()", "d.entropy(), d.logits_parameter()"),
        *(pytest.param(*case, marks=pytest.mark.thorough) for case in THOROUGH),
    ],
)
def test_a_step_through_a_distribution_is_one_call(agree, distribution, value, others):
    script = f"""
make = lambda h: tfd.{distribution}
for step in range(6):
    with tf.GradientTape() as tape:
        d = make(x * w)
        value = {value}
        loss = tf.reduce_mean(d.log_prob(value)) + tf.reduce_sum(tf.cast(value, "float32"))
    w.assign_sub(0.01 * tape.gradient(loss, w))
    others = {others}
    seen.append([value, loss, others, w.numpy()])
seen.append(d.log_prob(value))
"""
    # From the third step on. Some classes call a tf.function in the three eager `log_prob`s.
    assert agree(IMPORT + script).native_calls in (4, 4 + 3)


def test_episodes_of_any_length_share_one_program(agree):
    script = """
for length in range(4, 24):
    states = np.random.default_rng(length).normal(size=(length, 3)).astype("float32")
    actions = states.argmax(1)
    with tf.GradientTape() as tape:
        policy, noise = tfd.Categorical(states * w), tfd.Normal(states * w, 0.5)
        loss = tf.reduce_mean(policy.log_prob(actions) * noise.sample()[:, 0] + policy.entropy())
    w.assign_sub(0.01 * tape.gradient(loss, w))
    seen.append([loss, w.numpy()])
"""
    assert 16 <= agree(IMPORT + script).native_calls <= 20


def test_distributions_from_outside_and_from_a_layer(agree):
    script = """
class Policy(keras.layers.Layer):
    def call(self, h):
        return tfd.Normal(h, spread)
policy, centre = Policy(), np.zeros(3, "float32")
priors = [tfd.Normal(w, 1.0 + n // 4) for n in range(12)] + [tfd.Normal(centre, 1.0)] * 3
for step, prior in enumerate(priors):
    spread = 0.9**step
    centre += 1
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(policy(x * w).kl_divergence(prior) - prior.log_prob(x))
    w.assign_sub(0.01 * tape.gradient(loss, w))
    seen.append([loss, w.numpy()])
"""
    agree(IMPORT + script, least=6)


def test_a_step_through_bijectors_is_one_call(agree):
    script = """
def step():
    with tf.GradientTape() as tape:
        base = tfd.MultivariateNormalDiag(w * 9, tf.exp(w))
        squashed = tfd.TransformedDistribution(base, tfp.bijectors.Tanh())
        loss = tf.reduce_mean(squashed.log_prob(squashed.sample(4)))  # Its inverse is infinite.
    w.assign_sub(0.001 * tape.gradient(loss, w))
    return loss
for _ in range(60):
    seen.append(step())
"""
    assert 20 <= agree(IMPORT + script, always=False).native_calls <= 60


def test_a_bijector_keeps_its_memory(agree):
    """A remembered sample has no gradient through `log_prob`."""
    script = """
for step in range(5):
    d = tfd.MultivariateNormalDiag(w, tf.ones(3))
    value = d.sample()
    with tf.GradientTape() as tape:
        loss = d.log_prob(value) + tf.reduce_sum(w * w)
    seen.append(tape.gradient(loss, w))
"""
    agree(IMPORT + script, least=0, declines=True)
