"""Makes each layer, loss, optimizer, metric and model's step a site of its own."""

import ast
import sys
import weakref
from collections import Counter, deque
from types import GeneratorType, MethodType
from typing import Any

import tensorflow as tf

from stepfuse.backend import signals
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.eager.execute.sites import Site, caller_of, object_visits
from stepfuse.frontends.eager.execute.spares import Spares
from stepfuse.frontends.eager.guards.history import Shape
from stepfuse.frontends.eager.guards.library_state import class_names
from stepfuse.frontends.eager.instrument import census, foresight
from stepfuse.frontends.eager.instrument.markers import is_due, start_over
from stepfuse.frontends.eager.interpret.tracer import Need
from stepfuse.jit import policy
from stepfuse.settings import settings

_CALL = ast.parse("method(*args, **kwargs)", mode="eval").body
_NAMES = ("method", "args", "kwargs")
_GLOBALS: dict[str, Any] = {}
_MOST_ITEMS = 64
_builds: deque[Any] = deque(maxlen=16)


def as_site(stock: Method, name: str) -> Method:
    takes_pairs = name == "apply_gradients"
    sites: dict[int, Site] = {}

    spares = weakref.WeakKeyDictionary[type, Spares]()  # The objects of one class share them.
    shapes: dict[int, list[Shape]] = {}  # Of each heavy object's last arguments.
    of_ops = f"ops of {name}"

    def forget(key: int) -> None:
        for table in (sites, shapes, object_visits):
            table.pop(key, None)

    def new_site(owner: Any) -> Site:
        site = Site([_CALL], _NAMES, lambda *_: Need.NONE, caller_of(sys._getframe()))
        site.spares = spares.setdefault(type(owner), site.spares)
        return site

    def site_of(owner: Any, arguments: Any) -> Site | None:
        key = id(owner)
        visits = object_visits.setdefault(key, Counter())
        if name not in visits:
            weakref.finalize(owner, forget, key)
        visits[name] += 1
        if visits[name] == 2 and "Model" in class_names(owner) and _is_new_build(owner):
            start_over(sys._getframe())
        before = shapes.get(key, [])
        if visits[of_ops] * policy.FORESEEN_VISITS >= policy.HOT_OPS:
            shapes[key] = _shapes(arguments)
        promised = foresight.announced_steps.get() if name.endswith("_step") else 0
        if not is_due(visits[name], visits[of_ops], sys._getframe(), promised=promised):
            is_due_to_borrow = visits[name] == policy.FEWEST_VISITS and spares.get(type(owner))
            return new_site(owner) if is_due_to_borrow else None
        site = new_site(owner)
        if policy.is_heavy(visits[name], visits[of_ops]):
            site.is_heavy = lambda _: True
            pairs = zip(shapes[key], before, strict=False)
            site.changing_shapes = {new: old for new, old in pairs if new != old}
        return sites.setdefault(key, site)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            if not ((settings.enabled or settings.rehearses) and tf.executing_eagerly()):
                return stock(self, *args, **kwargs)
            site = sites.get(id(self)) or site_of(self, (args, kwargs))
            if site and not site.is_over:
                if takes_pairs and args and type(args[0]) in (zip, GeneratorType):
                    args = (list(args[0]), *args[1:])
                call = {"method": MethodType(stock, self), "args": args, "kwargs": kwargs}
                if result := site.attempt(_GLOBALS, call, may_trace=id(self) in sites):
                    sites[id(self)] = site
                    signals.resume(sys._getframe(1))
                    return result[2]
            before = census.op_count()
            value = stock(self, *args, **kwargs)
            if id(self) not in sites and (visits := object_visits[id(self)])[name] > 1:
                visits[of_ops] += census.op_count() - before
            return value
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # Hide us.
            raise

    return method


def _is_new_build(model: Any) -> bool:
    """Whether its weights are unlike those of the models before it."""
    try:
        build = type(model).__qualname__, *(tuple(weight.shape) for weight in model.weights)
    except ValueError:  # Keras 2, while some part is not built.
        return True
    is_new = build not in _builds
    _builds.append(build)
    return is_new


def _shapes(arguments: Any) -> list[Shape]:
    """Of the tensors in plain containers. Looking into others could run their code."""
    if type(arguments) in (list, tuple, dict):
        items = [*arguments.values()] if type(arguments) is dict else arguments
        return [shape for item in items[:_MOST_ITEMS] for shape in _shapes(item)]
    return [private.shape_tuple(arguments)] if type(arguments) is private.EagerTensor else []
