"""The hooks that Keras 3 and Keras 2 have in common."""

from collections.abc import Callable
from typing import Any

from stepfuse.compat.patches import Method
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.eager.instrument.foresight import announced_steps
from stepfuse.frontends.keras import calls
from stepfuse.frontends.keras.function import StepFunction, function_of, running_function

# From a model, a mode and Keras's own function, to ours.
Replace = Callable[[Any, str, Any], StepFunction | None]


def as_call(stock: Method, mode: str) -> Method:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not calls.is_active():
            return stock(self, *args, **kwargs)
        return calls.KerasCall(self, mode).invoke(stock, *args, **kwargs)

    return method


def noting_callbacks(stock: Method, mode: str) -> Method:
    def on_begin(self: Any, *args: Any, **kwargs: Any) -> Any:
        call = calls.current.get()
        if call and call.mode == mode and call.callbacks is None:
            call.callbacks = self
            params = getattr(self, "params", None) or {}
            announced_steps.set((params.get("steps") or 0) * (params.get("epochs") or 1))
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
            return result
        with report.catching_faults():
            function = replace(self, mode, getattr(self, name))
            if function and not function.stock_has_drawn():
                vars(self)[name] = function
                return result and function
        return result

    return make_function


def noting_reset(stock: Method) -> Method:
    def reset_metrics(self: Any) -> Any:
        if (call := calls.current.get()) and call.model is self:
            call.has_reset_metrics = True
        return stock(self)

    return reset_metrics


def traced_when_hot(stock: Method) -> Method:
    def method(self: Any) -> Any:
        function = running_function()
        if function and function.model is self and calls.is_active():
            return function.metrics().call(stock)
        return stock(self)

    return method
