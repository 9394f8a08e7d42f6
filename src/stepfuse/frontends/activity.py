"""Whether the calling thread may take our fast paths just now."""

from stepfuse.compat import private
from stepfuse.settings import settings


def is_active() -> bool:
    """Op callbacks, as of `enable_check_numerics`, must see all that stock would run."""
    state = private.thread_local_data(private.eager_context())
    return settings.enabled and state.is_eager and not state.op_callbacks


def is_taking_notes() -> bool:
    """Whether to remember how a dataset is made."""
    return is_active() or (settings.rehearses and private.context.executing_eagerly())
