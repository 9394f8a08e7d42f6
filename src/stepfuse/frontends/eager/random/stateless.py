"""For each stateful random op, a stateless one that gives the first numbers of its stream."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stepfuse.frontends.eager.random.kernel_streams import Seeds

_PHILOX = 1
_WORD = 0xFFFFFFFF
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_INVERSES = tuple(pow(multiplier, -1, _WORD + 1) for multiplier in _MULTIPLIERS)
_MIXING_KEY = (0x3EC8F720, 0x02461E29)  # With which an op that takes a `seed` derives its stream.

# Each op's stateless form, and the names that it gives to the op's inputs.
STATELESS_FORMS = {
    "RandomUniform": ("StatelessRandomUniformV2", "shape"),
    "RandomUniformInt": ("StatelessRandomUniformIntV2", "shape", "minval", "maxval"),
    "RandomStandardNormal": ("StatelessRandomNormalV2", "shape"),
    "TruncatedNormal": ("StatelessTruncatedNormalV2", "shape"),
    "RandomShuffle": ("StatelessShuffle", "value"),
    "RandomGamma": ("StatelessRandomGammaV3", "shape", "alpha"),
    "RandomPoissonV2": ("StatelessRandomPoisson", "shape", "lam"),
    "Multinomial": ("StatelessMultinomial", "logits", "num_samples"),
}
_TAKE_A_SEED = ("RandomPoissonV2", "Multinomial")  # The others take a key and a counter.


def form(op_type: str, inputs: list[tf.Tensor], types: dict[str, int], stream: Any) -> Any:
    """`stream` is to be fed what `stream_words` gives."""
    name, *input_names = STATELESS_FORMS[op_type]
    arguments = dict(zip(input_names, inputs, strict=True))
    arguments |= {key: tf.as_dtype(types[key]) for key in ("dtype", "output_dtype") if key in types}
    if op_type in ("RandomGamma", "RandomPoissonV2"):  # Their shapes leave the parameter's out.
        arguments["shape"] = tf.concat([inputs[0], tf.shape(inputs[1], inputs[0].dtype)], 0)
    if op_type in _TAKE_A_SEED:
        arguments["seed"] = tf.bitcast(stream[1:], tf.int64)
    else:
        arguments |= {"key": stream[:1], "counter": stream[1:], "alg": _PHILOX}
    return getattr(tf.raw_ops, name)(**arguments)


def stream_words(op_type: str) -> Callable[[Seeds], tuple[int, int, int]]:
    return _unmixed if op_type in _TAKE_A_SEED else lambda seeds: (seeds[0], 0, seeds[1])


def inputs_for(op_type: str, types: dict[str, int], shape: Any) -> list[Any]:
    """Inputs with which the stateful op moves as far as it does for any result of this shape."""
    dtypes = {key: tf.as_dtype(number) for key, number in types.items()}
    if op_type == "RandomShuffle":
        return [tf.zeros(shape, dtypes["T"])]
    if op_type == "Multinomial":
        return [tf.zeros([shape[0], 1], dtypes["T"]), tf.constant(shape[1], tf.int32)]
    if op_type in ("RandomGamma", "RandomPoissonV2"):
        return [tf.constant(shape, dtypes["S"]), tf.ones([], dtypes.get("T") or dtypes["R"])]
    bounds = [tf.constant(bound, dtypes["Tout"]) for bound in (0, 1) if "Tout" in dtypes]
    return [tf.constant(shape, dtypes["T"]), *bounds]


def _unmixed(seeds: Seeds) -> tuple[int, int, int]:
    """The `seed` that a stateless op turns into these: Philox is run backwards from them."""
    a, b, c, d = seeds[0] & _WORD, seeds[0] >> 32, seeds[1] & _WORD, seeds[1] >> 32
    for number in reversed(range(_ROUNDS)):
        first, third = d * _INVERSES[0] & _WORD, b * _INVERSES[1] & _WORD
        b = a ^ third * _MULTIPLIERS[1] >> 32 ^ _MIXING_KEY[0] + number * _KEY_STEPS[0] & _WORD
        d = c ^ first * _MULTIPLIERS[0] >> 32 ^ _MIXING_KEY[1] + number * _KEY_STEPS[1] & _WORD
        a, c = first, third
    return 0, a | b << 32, c | d << 32
