"""TensorFlow's dtypes, by their numbers, in the sets that matter to native code."""

import tensorflow as tf


def _numbers_of(names: str) -> frozenset[int]:
    return frozenset(tf.as_dtype(name).as_datatype_enum for name in names.split())


RESOURCE: int = tf.resource.as_datatype_enum
STRING: int = tf.string.as_datatype_enum
BFLOAT16: int = tf.bfloat16.as_datatype_enum
COMMON = _numbers_of("float32 float64 int32 int64 bool")
NUMBERS = COMMON | _numbers_of("int8 int16 uint8 uint16 uint32 uint64")
SIXTEEN_BIT_FLOATS = _numbers_of("float16 bfloat16")
COMPLEX = _numbers_of("complex64 complex128")
# The compiler holds these as other types: float32, and addresses.
ENCODED = SIXTEEN_BIT_FLOATS | {STRING}
# What may enter and leave a program. Lists and complex numbers exist only inside one.
PLAIN = NUMBERS | ENCODED
INNER = PLAIN | COMPLEX | _numbers_of("resource variant")
