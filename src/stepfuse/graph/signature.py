"""The dtypes and shapes that a program is specialized on."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.graph.dtypes import RESOURCE
from stepfuse.graph.model import Value


class InputType(NamedTuple):
    dtype: int
    extents: tuple[int, ...]  # Below zero: a symbol, as in the graph text.
    is_variable: bool = False
    same_as: int | None = None  # An earlier input that is this same variable.


Signature = tuple[InputType, ...]
TABLE = InputType(RESOURCE, ())


def of_tensors(tensors: Sequence[tf.Tensor], tables: Collection[int] = ()) -> Signature | None:
    """The signature of a call, or None if an input is not an eager tensor, a variable, or at one
    of the indices in `tables`."""
    types = []
    first_index: dict[int, int] = {}
    for index, tensor in enumerate(tensors):
        if type(tensor) is not private.EagerTensor:
            return None
        if (dtype := private.datatype_enum(tensor)) != RESOURCE:
            types.append(InputType(dtype, private.shape_tuple(tensor)))
        elif index in tables:
            types.append(TABLE)
        elif variable := _variable_type(private.handle_data(tensor)):
            first = first_index.setdefault(id(tensor), index)
            types.append(variable if first == index else variable._replace(same_as=first))
        else:
            return None
    return with_symbols([tuple(types)])


def of_values(values: Sequence[Value], tables: Collection[int] = ()) -> Signature | None:
    """The signature as far as tracing knew it, or None if it did not know a rank."""
    types = []
    for index, value in enumerate(values):
        if (tensor := value.traced()) is None:
            return None
        if index in tables:
            known: InputType | None = TABLE
        elif value.dtype == RESOURCE:
            known = _variable_type(private.handles.get_resource_handle_data(tensor))
        else:
            known = _known_type(value.dtype, tensor.shape.as_proto(), is_variable=False)
        if known is None:
            return None
        types.append(known)
    return with_symbols([tuple(types)])


def _variable_type(handle_data: Any) -> InputType | None:
    if not handle_data or len(handle_data.shape_and_type) != 1:
        return None
    content = handle_data.shape_and_type[0]
    return _known_type(content.dtype, content.shape, is_variable=True)


def _known_type(dtype: int, shape: Any, is_variable: bool) -> InputType | None:
    if shape.unknown_rank:
        return None
    return InputType(dtype, tuple(axis.size for axis in shape.dim), is_variable)


def has_symbols(signature: Signature) -> bool:
    return any(extent < 0 for entry in signature for extent in entry.extents)


def family(signature: Signature) -> Signature:
    """What signatures must have in common for one program to serve them."""
    return tuple(entry._replace(extents=(0,) * len(entry.extents)) for entry in signature)


def differ_only_in_length(seen: Sequence[Signature]) -> bool:
    """Whether these, which are of one family, agree on every axis but each input's first."""
    return len({tuple(entry.extents[1:] for entry in signature) for signature in seen}) == 1


def with_symbols(seen: Sequence[Signature]) -> Signature:
    """The narrowest signature that covers these, which are of one family.

    Extents that have always been equal share a symbol. An unknown one has its own.
    """
    if len(seen) == 1 and not has_symbols(seen[0]):
        return seen[0]
    symbols: dict[object, int] = {}
    covering: list[InputType] = []
    for entries in zip(*seen, strict=True):
        if (first := entries[0].same_as) is not None:
            covering.append(covering[first]._replace(same_as=first))
            continue
        extents = []
        for history in zip(*(entry.extents for entry in entries), strict=True):
            if 0 <= min(history) == max(history):
                extents.append(history[0])
            else:
                name = history if min(history) >= 0 else object()
                extents.append(symbols.setdefault(name, -1 - len(symbols)))
        covering.append(entries[0]._replace(extents=tuple(extents)))
    return tuple(covering)


def stretched(signature: Signature, axes: Collection[tuple[int, int]]) -> Signature:
    """With each of these, an entry's index and an axis, one longer."""
    return tuple(
        entry._replace(
            extents=tuple(n + ((at, axis) in axes) for axis, n in enumerate(entry.extents))
        )
        for at, entry in enumerate(signature)
    )
