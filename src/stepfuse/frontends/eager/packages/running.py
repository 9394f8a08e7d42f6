"""Follows package code line by line during a trace, and stops it before an effect."""

import builtins
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.control import flow
from stepfuse.frontends.eager.graph_break import GraphBreak, TraceLater
from stepfuse.frontends.eager.guards import library_code
from stepfuse.frontends.eager.guards.values import Proxy, is_keras_object, is_library_object
from stepfuse.frontends.eager.packages import lines, objects, purity, snapshots, static_values
from stepfuse.frontends.eager.packages.reach import Reach

_BY_NAME = ("getattr", "hasattr", "setattr", "delattr")
_READS_ALL = frozenset({"vars", "dir", "__dict__", "__reduce_ex__", "__dataclass_fields__"})
_OF_EAGER_TENSORS = ("numpy", private.SPELLED["numpy"])
_ABOUT_GRAPHS = re.compile("[Ss]ymbolic|[Gg]raph|[Ee]ager")
_WRITES_ARRAY = ("write", "unstack", "scatter", "split")


class Packages:
    """`recording` guards and loads for us."""

    def __init__(self, recording: Any) -> None:
        self.is_running = False  # Whether the trace has met a package.
        self.must_wait = False
        self.op_count = 0  # Of the trace so far, in all its graphs.
        self.reach = Reach(recording)
        self.state = self.reach.state
        self.special: dict[int, Callable[[FrameType], Any]] = {}  # Trusted code to see every time.
        self._recording = recording
        self._thread = threading.get_ident()
        self._passed: set[tuple[int, int, int | None]] = set()  # Each code, globals and line.
        # For the code of each closure that the trace may have made: where, and with which cells.
        self._made: dict[int, tuple[Any, tuple[str, ...]]] = {}
        self._replaced: list[tuple[dict[str, Any], str]] = []  # Builtins that we have hidden.
        self._searched = 0  # How many of the libraries' objects.
        self._graphs: list[Any] = [recording.graph]  # Those that package frames are running in.
        self._snapshots: dict[FrameType, list[snapshots.Snapshot]] = {}

    def takes(self, value: Any) -> bool:
        """Whether it is a package's function, class or object, and none of Keras's."""
        kind = type(value)
        if kind is MethodType:
            is_own = self.takes(value.__self__) and not origin.is_users(value.__func__)
            return is_own or self.takes(value.__func__)
        if not origin.running_ops or issubclass(kind, (Proxy, ModuleType, tf.Variable)):
            return False
        if kind is FunctionType and self.is_running and origin.is_package(value.__globals__):
            return True
        is_theirs = origin.is_entrance(value) or (self.is_running and origin.is_package_class(kind))
        return is_theirs and not is_keras_object(value)

    def start(self) -> None:
        if self.must_wait:
            raise TraceLater
        self.is_running = True
        self._search_libraries()

    def use(self, names: Iterable[str]) -> None:
        """Package code is about to use these attribute names."""
        self._recording.library.names.update(names)
        self.state.activate(names, by_package=True)
        self.start()

    def note_trusted(self, code: CodeType, module: str) -> None:
        """This trusted code is about to run for the first time."""
        self.state.activate({*code.co_names, *(it for it in code.co_consts if type(it) is str)})
        if (module, code.co_name) in private.ASKS_IF_EAGER:
            self.special[id(code)] = self._answer_as_eagerly
        elif (module, code.co_name) == private.STATIC_VALUE:
            self.special[id(code)] = self._require_no_check
        elif (module, code.co_name) == private.OP_CREATION:
            self.special[id(code)] = self._count_op
        elif module == private.TENSOR_ARRAYS and code.co_name in _WRITES_ARRAY:
            self.special[id(code)] = self._require_result_used
        elif not _READS_ALL.isdisjoint(code.co_names) or module == "dataclasses":
            self.special[id(code)] = self._open_arguments

    def enter(self, frame: FrameType) -> None:
        """A function of a package is called, or its generator goes on."""
        code, reach = frame.f_code, self.reach
        if (
            not self.is_running
            and origin.package_of(frame.f_globals["__name__"]) not in origin.running_ops
        ):
            raise GraphBreak(f"library code calls {code.co_name} of {frame.f_globals['__name__']}")
        if id(code) in reach.cached:
            raise GraphBreak(f"{code.co_name} would remember its result")
        self.start()
        if searches := reach.functions.closures.get(id(code)):
            while searches:
                searches.pop()()
        elif searches is None and id(code) not in self._made:
            self._search_cells(frame)
        graph = flow.current_graph()
        for inner in code.co_consts:
            if type(inner) is CodeType:
                self._made[id(inner)] = graph, code.co_cellvars
        if graph is not self._graphs[-1]:
            self._enter_graph(frame, graph)

    def follow(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "line":
            self._line(frame)
        elif event == "exception":
            self._require_as_eagerly(argument[1])
        elif event == "return" and frame in self._snapshots:
            self._leave_graph(frame)

    def _search_cells(self, frame: FrameType) -> None:
        """Of a function that was reached unseen, as through one of TensorFlow's tables."""
        for name in frame.f_code.co_freevars:
            value = frame.f_locals.get(name)
            self.reach.pinned(value, self._recording.guards.weak(value))

    def _enter_graph(self, frame: FrameType, graph: Any) -> None:
        """A branch or a loop's body is traced once, however often it runs."""
        self._recording.flow.note_graph()
        self._graphs.append(graph)
        nearby = snapshots.around(frame.f_locals.values())
        self._snapshots[frame] = [it for it in nearby if not self.state.holds(it.value)]

    def _leave_graph(self, frame: FrameType) -> None:
        self._graphs.pop()
        for snapshot in self._snapshots.pop(frame):
            is_changed = snapshot.has_other_items() or snapshot.changed_attributes(self.state.names)
            if is_changed and not snapshot.has_become_a_memo():
                kind = type(snapshot.value).__name__
                raise GraphBreak(f"a package changes a {kind} in a loop or a branch")

    def _line(self, frame: FrameType) -> None:
        code = frame.f_code
        if (line := lines.lines_of(code).get(frame.f_lineno)) is None:
            return
        if line.bound_cells:
            self._require_own_cells(frame, line)
        if "__dict__" in line.names or any("__dict__" in chain for chain in line.chains):
            self._open_arguments(frame)
        if (key := (id(code), id(frame.f_globals), frame.f_lineno)) in self._passed:
            return
        self._passed.add(key)
        for name in sorted(line.bound_globals):
            self._resolve([name], frame.f_globals)
            self.state.keep_global(frame.f_globals, name)
        if not purity.WRITING_METHODS.isdisjoint(line.names):
            raise GraphBreak(f"{code.co_name} writes a file")
        for name in sorted(line.imports):
            self._import(name, frame)
        for chain in line.chains:
            self.use(self._resolve(chain, frame.f_globals))
        self.use(line.names)

    def _require_own_cells(self, frame: FrameType, line: lines.Line) -> None:
        """A cell from outside is checked afterwards. The trace's own must be of this graph."""
        graph, cells = self._made.get(id(frame.f_code), (None, ()))
        is_own = graph is self._graphs[-1] and line.bound_cells.issubset(cells)
        is_outside = graph is None and id(frame.f_code) in self.reach.functions.closures
        if not (is_own or is_outside or (graph is not None and len(self._graphs) == 1)):
            raise GraphBreak(f"{frame.f_code.co_name} rebinds `{min(line.bound_cells)}`")

    def _import(self, name: str, frame: FrameType) -> None:
        """A first import would run code of the import system's, which is not for a trace."""
        own = str(frame.f_globals.get("__package__")).split(".")
        prefixes = ("".join(f"{part}." for part in own[:count]) for count in range(len(own) + 1))
        names = [name.partition(".")[0], *((prefix + name).rstrip(".") for prefix in prefixes)]
        modules = [sys.modules[it] for it in names if it in sys.modules]
        if not modules:
            raise GraphBreak(f"{name} is imported")
        for module in modules:
            self.reach.pinned(module, self._recording.guards.lasting(module))

    def _resolve(self, chain: list[str], namespace: dict[str, Any]) -> list[str]:
        """Reaches what a global stands for, going through modules without searching them.

        Returns the rest of the chain.
        """
        name, *rest = chain
        value = namespace.get(name, objects.ABSENT)
        if value is objects.ABSENT:
            self._builtin(name, namespace)
        elif type(value) is not objects.Builtin and not self.state.may_have_bound(namespace, name):
            self.reach.namespaces[id(namespace)] = namespace
            if rest and issubclass(type(value), ModuleType) and rest[0] in vars(value):
                return self._resolve(rest, vars(value))
            if purity.tells_eager_from_symbolic(value):
                raise GraphBreak("a package asks whether a tensor is eager")
            source = f"{self._recording.guards.constant(namespace)}[{name!r}]"
            self.reach.member(value, source, True)
        return rest

    def _builtin(self, name: str, namespace: dict[str, Any]) -> None:
        if name not in vars(builtins):
            return
        function = vars(builtins)[name]
        if function is id:
            self.state.activate(private.VARIABLE_IDENTITIES, by_package=True)
        if name in _BY_NAME or name in _READS_ALL:
            namespace[name] = objects.Builtin(function, self._looking_at)
            self._replaced.append((namespace, name))
        else:
            self.reach.pinned(function, self._recording.guards.lasting(function))

    def _looking_at(self, *args: Any) -> None:
        """Package code is calling `getattr`, `vars` or the like."""
        if threading.get_ident() != self._thread or not args:
            return
        with self._recording.watch.aside():
            if len(args) == 1:
                self._open(args[0])
            elif args[1] in _OF_EAGER_TENSORS and tf.is_symbolic_tensor(args[0]):
                raise GraphBreak("a package asks whether a tensor is eager")
            else:
                self.use([str(args[1])])

    def _open(self, value: Any) -> None:
        """Code may read any of its attributes."""
        if self._recording.library.holds(value):
            self._recording.library.names.update(names := objects.attributes_of(value))
            self.state.activate(names)
        self.state.activate(self.state.attribute_names(value))

    def _open_arguments(self, frame: FrameType) -> None:
        is_trusted = not origin.is_package(frame.f_globals)
        for value in list(frame.f_locals.values()) if self.is_running else ():
            if not (is_trusted and self._recording.library.holds(value)):
                self._open(value)

    def _count_op(self, _frame: FrameType) -> None:
        self.op_count += 1

    def _answer_as_eagerly(self, frame: FrameType) -> Any:
        """To a package, `tf.executing_eagerly()` is true, and `tf.inside_function()` is false."""
        is_package = frame.f_back is not None and origin.is_package(frame.f_back.f_globals)
        if not (is_package and self._recording.graph.is_eager):
            return None
        local, graph = private.thread_local_data(private.eager_context()), flow.current_graph()
        before = local.is_eager, private.building_function(graph)
        local.is_eager = True
        private.set_building_function(graph, False)

        def follow(_frame: FrameType, event: str, _argument: Any) -> Any:
            if event == "return":
                local.is_eager = before[0]
                private.set_building_function(graph, before[1])
            return follow

        return follow

    def _require_no_check(self, frame: FrameType) -> None:
        if self.is_running and self._recording.graph.is_eager:
            tensor = frame.f_locals[frame.f_code.co_varnames[0]]
            is_flag = tf.is_symbolic_tensor(tensor) and tensor.dtype == tf.bool
            if static_values.decides_an_error(frame, is_flag) and _is_computed(tensor):
                raise GraphBreak("a package checks the value of a tensor")

    def _require_result_used(self, frame: FrameType) -> None:
        """Eagerly a write changes the TensorArray itself, and in a graph it gives a new one."""
        caller = frame.f_back
        while caller and caller.f_globals.get("__name__") == private.SHOULD_USE:
            caller = caller.f_back
        is_package = caller is not None and origin.is_package(caller.f_globals)
        if caller and is_package and lines.drops_result(caller.f_code, caller.f_lasti):
            raise GraphBreak("a package writes to a TensorArray in place")

    def _require_as_eagerly(self, error: BaseException) -> None:
        """A package might catch an error that only a graph raises, and go another way."""
        is_of_graph = any(type(it) is str and _ABOUT_GRAPHS.search(it) for it in error.args)
        if isinstance(error, Exception) and is_of_graph and not _is_missing_attribute(error):
            raise GraphBreak(f"a package needs the value of a tensor ({type(error).__name__})")

    def _search_libraries(self) -> None:
        """Keras's objects are guarded already, but a package's may hang from them."""
        library = self._recording.library
        while self._searched < len(library.instances):
            value = library.instances[self._searched]
            self._searched += 1
            if id(value) in self.state.found:
                self.reach.pinned(value, self._recording.guards.weak(value))
            self.reach.add_class(type(value))
            self.state.hold(
                snapshots.Snapshot(value), lambda _, item: self._search_part(item, set())
            )

    def _search_part(self, value: Any, seen: set[int]) -> Any:
        library = self._recording.library
        if library.holds(value) and id(value) not in seen:
            seen.add(id(value))
            for item in library.items_of(value):
                self._search_part(item, seen)
        elif _is_foreign(value) and not library.has_set_aside(value):
            self.reach.pinned(value, self._recording.guards.weak(value))
        return value

    def restore(self) -> list[str]:
        """Undoes what package code has changed, and describes it."""
        for namespace, name in self._replaced:
            del namespace[name]
        self._replaced.clear()
        self._passed.clear()
        recording = self._recording
        return self.state.restore(defers=recording.graph.is_eager and not recording.flow.is_used)

    def writes(self, spell: Callable[[Any], str]) -> list[str]:
        """Statements that give the real objects the attributes that their replicas were given."""
        guards, statements = self._recording.guards, []
        for found, name, value in self.state.deferred_writes():
            for other in self.state.found.values():
                if other is not found and type(other.actual) is type(found.actual):
                    guards.require(f"{found.source} is not {other.source}")
            function = guards.constant(objects.set_attribute)
            spelled = guards.constant(value) if value is objects.ABSENT else spell(value)
            statements.append(f"{function}({found.source}, {name!r}, {spelled})")
        return statements

    def guard(self, outputs: list[Any]) -> None:
        """Call this once, when all has been traced."""
        guards, memos, inputs = self._recording.guards, self.state.memos, self._recording.inputs
        for mapping, condition in self.reach.sizes:
            found = self.state.found.get(id(mapping))
            if not (found and found.stand_in in memos):
                guards.require(condition)
        if memos.outlive(inputs.values(), outputs):
            raise GraphBreak("a package remembers where a tensor that outlives the trace came from")
        keys, count = memos.looked_up(), guards.constant(weakref.getweakrefcount)
        for source, placeholder in inputs.items():
            if id(placeholder) in keys:
                guards.require(f"not {count}({source})")
        classes = [it for it in self.reach.classes if origin.is_package(origin.namespace_of(it))]
        library_code.watch_foreign(self.reach.namespaces.values(), classes)


def _is_computed(value: Any) -> bool:
    return tf.is_symbolic_tensor(value) and tf.get_static_value(value) is None


def _is_missing_attribute(error: BaseException) -> bool:
    """But for those that an eager tensor has."""
    return type(error) is AttributeError and "numpy'" not in str(error)


def _is_foreign(value: Any) -> bool:
    kind = type(value)
    if kind in (type(None), bool, int, float, str) or issubclass(
        kind, (np.generic, threading.local)
    ):
        return False
    return not is_library_object(value)
