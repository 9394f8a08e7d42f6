"""Makes each layer, loss, optimizer, metric and model's step a site of its own."""

import ast
import sys
import weakref
from collections import Counter
from types import GeneratorType, MethodType
from typing import Any

import tensorflow as tf

from stepfuse.backend import signals
from stepfuse.compat.patches import Method
from stepfuse.frontends.eager.execute.sites import Site, object_visits
from stepfuse.frontends.eager.guards.library_state import class_names
from stepfuse.frontends.eager.instrument import foresight
from stepfuse.frontends.eager.instrument.markers import is_due, start_over
from stepfuse.frontends.eager.interpret.tracer import Need
from stepfuse.settings import settings
from stepfuse.user_code import is_user_file

_CALL = ast.parse("method(*args, **kwargs)", mode="eval").body
_NAMES = ("method", "args", "kwargs")
_GLOBALS: dict[str, Any] = {}


def as_site(stock: Method, name: str) -> Method:
    takes_pairs = name == "apply_gradients"
    sites: dict[int, Site] = {}

    def site_of(owner: Any) -> Site | None:
        key = id(owner)
        if key not in object_visits:
            object_visits[key] = Counter()
            weakref.finalize(owner, object_visits.pop, key, None)
            if "Model" in class_names(owner):
                start_over(sys._getframe())
        visits = object_visits[key]
        visits[name] += 1
        promised = foresight.announced_steps.get() if name.endswith("_step") else 0
        if not is_due(visits[name], sys._getframe(), promised=promised):
            return None
        weakref.finalize(owner, sites.pop, key, None)
        return sites.setdefault(key, Site([_CALL], _NAMES, lambda *_: Need.NONE, _caller()))

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            if settings.enabled and tf.executing_eagerly():
                site = sites.get(id(self)) or site_of(self)
                if site and not site.is_over:
                    if takes_pairs and args and type(args[0]) in (zip, GeneratorType):
                        args = (list(args[0]), *args[1:])
                    call = {"method": MethodType(stock, self), "args": args, "kwargs": kwargs}
                    if result := site.attempt(_GLOBALS, call):
                        signals.resume(sys._getframe(1))
                        return result[2]
            return stock(self, *args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # Hide us.
            raise

    return method


def _caller() -> tuple[str | None, int | None]:
    frame: Any = sys._getframe()
    while frame and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else (None, 1)
