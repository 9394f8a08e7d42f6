"""Keeps AutoGraph's conversions in the cache. Each takes tens of milliseconds."""

import inspect
import json
import linecache
import sys
import tempfile
from pathlib import Path
from types import FunctionType
from typing import Any

import tensorflow as tf

from stepfuse.backend import cache
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.diagnostics import report
from stepfuse.settings import settings

_KIND = cache.digest("conversion")
_DIRECTIVES = ("set_loop_options", "set_element_type")  # AutoGraph looks these up as it converts.


def from_the_cache(transform: Method) -> Method:
    def transform_function(transpiler: Any, function: Any, context: Any) -> Any:
        known, options = private.conversions(transpiler), transpiler.get_caching_key(context)
        is_new = settings.enabled and not known.has(function, options)
        key = _key(function, options) if is_new and type(transpiler) is private.Transpiler else None
        entry = key and cache.find_file(_KIND, key)
        if entry:
            with report.catching_faults():
                known[function][options] = _factory(transpiler, function, entry)
        result = transform(transpiler, function, context)
        if key and not entry:
            with report.catching_faults():
                _store(key, known[function][options])
        return result

    return transform_function


def without_searching(refresh_source: Method) -> Method:
    """AutoGraph looks through every loaded module for the one that has a function's file."""

    def refresh(function: Any) -> None:
        namespace = getattr(function, "__globals__", {})
        if settings.enabled and namespace.get("__file__") == inspect.getfile(function):
            linecache.updatecache(namespace["__file__"], namespace)
        else:
            refresh_source(function)

    return refresh


def _key(function: Any, options: Any) -> str | None:
    """AutoGraph reads the function's source, and avoids the names that the function can see."""
    function = getattr(function, "__func__", function)
    if type(function) is not FunctionType or function.__name__ == "<lambda>":
        return None
    code, namespace = function.__code__, function.__globals__
    source = "".join(linecache.getlines(code.co_filename, namespace))
    if not source or any(directive in source for directive in _DIRECTIVES):
        return None
    features = sorted(feature.name for feature in options.optional_features)
    flags = options.recursive, options.user_requested, options.internal_convert_user_code
    place = code.co_filename, code.co_firstlineno, code.co_name, code.co_freevars
    facts = tf.__version__, sys.version, features, flags, place, sorted(map(str, list(namespace)))
    return cache.digest(repr(facts), source.encode(errors="surrogatepass"))


def _store(key: str, factory: Any) -> None:
    [outer] = (name for name in vars(factory.module) if name.startswith("outer_factory"))
    content = {
        "name": private.converted_name(factory),
        "outer": outer,
        "source": Path(factory.module.__file__).read_text("utf-8"),
        "origins": [[place.lineno, *origin] for place, origin in factory.source_map.items()],
    }
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, key)).write_text(json.dumps(content))
        cache.store_file(_KIND, path)


def _factory(transpiler: Any, function: Any, entry: Path) -> Any:
    content, origins = json.loads(entry.read_bytes()), private.origin_info
    cells, extras = function.__code__.co_freevars, transpiler.get_extra_locals()
    factory = private.ConvertedFactory(content["name"], cells, extras)
    factory.module, file = private.load_source(content["source"], delete_on_exit=True)
    private.set_unbound_factory(factory, getattr(factory.module, content["outer"])())
    factory.source_map = {
        origins.LineLocation(file, line): origins.OriginInfo(origins.Location(*place), *rest)
        for line, place, *rest in content["origins"]
    }
    return factory
