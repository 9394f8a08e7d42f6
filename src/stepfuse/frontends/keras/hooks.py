"""The seams that Keras 3 and Keras 2 have in common."""

from collections.abc import Callable
from typing import Any

from stepfuse.compat.patches import Method
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.keras import calls
from stepfuse.frontends.keras.function import StepFunction, function_of, running_function

# From a model, a mode and Keras's own function, to ours.
Replace = Callable[[Any, str, Any], StepFunction | None]


def as_call(stock: Method, mode: str) -> Method:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not calls.is_active():
            return stock(self, *args, **kwargs)
        return calls.Run(self, mode).call(stock, *args, **kwargs)

    return method


def noting_callbacks(stock: Method, mode: str) -> Method:
    def on_begin(self: Any, *args: Any, **kwargs: Any) -> Any:
        run = calls.current.get()
        if run and run.mode == mode and run.callbacks is None:
            run.callbacks = self
        return stock(self, *args, **kwargs)

    return on_begin


def replacing(stock: Method, mode: str, replace: Replace) -> Method:
    name = f"{mode}_function"

    def make_function(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = stock(self, *args, **kwargs)
        if function_of(self, mode) or not calls.is_active() or self.run_eagerly:
            return result
        if calls.is_distributed(self):
            report.decline(Reason.DISTRIBUTION_STRATEGY, detail=f"Keras's {name}")
        elif function := _try(replace, self, mode):
            vars(self)[name] = function
            return result and function
        return result

    return make_function


def _try(replace: Replace, model: Any, mode: str) -> StepFunction | None:
    try:
        function = replace(model, mode, getattr(model, f"{mode}_function"))
        return None if function is None or function.stock_has_drawn() else function
    except (AttributeError, LookupError, TypeError) as error:
        report.decline(Reason.MISSING_NAME, detail=f"Keras's {mode}_function: {error}")
        return None


def noting_reset(stock: Method) -> Method:
    def reset_metrics(self: Any) -> Any:
        if (run := calls.current.get()) and run.model is self:
            run.has_reset_metrics = True
        return stock(self)

    return reset_metrics


def traced_when_hot(stock: Method) -> Method:
    def method(self: Any) -> Any:
        function = running_function()
        if function and function.model is self and calls.is_active():
            return function.metrics().call(stock)
        return stock(self)

    return method
