"""A session's callables, through which Keras 2 runs its steps when eager execution is disabled."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.session.runner import runs_of


class _Signature:
    def __init__(self, session: Any, options: Any) -> None:
        self.feeds, self.fetches = list(options.feed), [*options.fetch, *options.target]
        self.output_count = len(options.fetch)
        tensors = map(session.graph.get_tensor_by_name, self.feeds)
        self._dtypes = [tensor.dtype.name for tensor in tensors]

    def takes(self, values: Sequence[Any]) -> bool:
        """Unlike `run`, a callable converts nothing."""
        return [type(value) is np.ndarray and value.dtype.name for value in values] == self._dtypes


def noting_signature(stock: Method) -> Method:
    def initialize(self: Any, session: Any, callable_options: Any) -> None:
        stock(self, session, callable_options)
        if _is_like_a_run(callable_options):
            self._stepfuse = _Signature(session, callable_options)

    return initialize


def calling(stock_call: Method) -> Method:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        stock = functools.partial(stock_call, self, *args, **kwargs)
        signature, runs = vars(self).get("_stepfuse"), runs_of(private.session(self))
        if not (signature and runs and signature.takes(args)) or any(kwargs.values()):
            return stock()
        feed_dict = dict(zip(signature.feeds, args, strict=True))
        return runs.run(signature.fetches, feed_dict, stock)[: signature.output_count]

    return call


def _is_like_a_run(options: Any) -> bool:
    if not {field.name for field, _ in options.ListFields()} <= {"feed", "fetch", "target"}:
        return False
    are_tensors = all(":" in name for name in (*options.feed, *options.fetch))
    return are_tensors and not any(":" in name for name in options.target)
