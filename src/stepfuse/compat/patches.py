"""Every patch that we make to another library, and the one mechanism that makes and undoes them.

A row is `owner.attribute wrapper arguments...`. The owner is a name in `private`, or a public
`module:path`. The wrapper is a function under `stepfuse.frontends`, or with a leading dot under
`stepfuse`. It is given the stock value and the arguments, and returns the replacement. A `+` also
patches the library's own overrides of a method.
"""

import functools
import inspect
import pkgutil
import threading
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from stepfuse.compat import private

Method = Callable[..., Any]
_SERIALIZED, _SITE = "data.serialization", "eager.execute.library_calls:as_site"
_STAGES = {
    "gen_dataset_ops": """tensor_slice_dataset tensor_dataset range_dataset zip_dataset map_dataset
        parallel_map_dataset_v2 filter_dataset flat_map_dataset interleave_dataset
        parallel_interleave_dataset_v4 batch_dataset_v2 parallel_batch_dataset
        padded_batch_dataset_v2 take_dataset skip_dataset shard_dataset repeat_dataset
        prefetch_dataset options_dataset""",
    "experimental_dataset_ops": """legacy_parallel_interleave_dataset_v2 group_by_window_dataset
        csv_dataset_v2 unbatch_dataset assert_cardinality_dataset""",
}
_REMEMBERED_STAGES = "".join(
    f"{module}.{op} data.recipes:remembering\n"
    for module in _STAGES
    for op in _STAGES[module].split()
)


def _for_keras(package: str, model: str, version: str) -> str:
    """The rows that Keras 3 and Keras 2 have in common."""
    return f"""
        {model}.fit keras.hooks:as_call train
        {model}.evaluate keras.hooks:as_call test
        {model}.predict keras.dispatch_cache:predict
        {model}.predict_on_batch keras.dispatch_cache:predict_on_batch
        {model}.train_on_batch keras.dispatch_cache:update_on_batch train
        {model}.test_on_batch keras.dispatch_cache:update_on_batch test
        {model}.reset_metrics keras.hooks:traced_when_hot
        {model}.reset_metrics keras.hooks:noting_reset
        {model}.get_metrics_result keras.hooks:traced_when_hot
        {package}:layers.Layer.__call__+ {_SITE} call
        {package}:losses.Loss.__call__+ {_SITE} call
        {package}:metrics.Metric.update_state+ {_SITE} update_state
        {package}:optimizers.Optimizer.apply_gradients+ {_SITE} apply_gradients
    """ + "".join(
        f"""
        {model}.make_{mode}_function keras.{version}:making_function {mode}
        {package}:callbacks.CallbackList.on_{mode}_begin keras.hooks:noting_callbacks {mode}
        {package}:Model.{mode}_step+ {_SITE} {mode}_step
        """
        for mode in ("train", "test", "predict")
    )


def _for_why(package: str) -> str:
    methods = "fit evaluate predict train_on_batch test_on_batch predict_on_batch"
    return f"""
        {package}:layers.Layer.__init__ make_layer
        {package}:layers.Layer.add_weight add_weight
    """ + "".join(f"{package}:Model.{method} call_keras\n" for method in methods.split())


PATCHES = {
    "tensorflow": f"""
        AtomicFunction.call_preflattened function.calls:calling_natively
        traceback_utils._EXCLUDED_PATHS function.calls:with_our_folder
        InterpolateRuntimeError.DENY_LIST_PHRASES function.calls:with_our_folder
        Function.__call__ function.retracing:sparing_traces
        Function.__call__ function.dispatch_cache:with_cache
        Transpiler.transform_function function.conversions:from_the_cache
        inspect_utils._fix_linecache_record function.conversions:without_searching
        Dataset._variant_tensor function.dataset_loops:remembering_dataset
        ResourceVariable.numpy weights:reading_directly
        tensorflow:ragged.constant ragged:making_constants
        pywrap_tfe.TF_ListPhysicalDevices .devices.xla_options:with_options
        pywrap_tfe.TFE_NewContext .devices.xla_options:with_options

        gen_dataset_ops.map_dataset data.functions:with_native_regions f
        gen_dataset_ops.parallel_map_dataset_v2 data.functions:with_native_regions f
        gen_dataset_ops.filter_dataset data.functions:with_native_regions predicate
        gen_dataset_ops.dataset_to_graph {_SERIALIZED}:returning_original
        gen_dataset_ops.dataset_to_graph_v2 {_SERIALIZED}:returning_original
        gen_dataset_ops.dataset_fingerprint {_SERIALIZED}:given_original
        experimental_dataset_ops.register_dataset {_SERIALIZED}:given_original
        experimental_dataset_ops.register_dataset_v2 {_SERIALIZED}:given_original
        experimental_dataset_ops.snapshot_dataset_v2 {_SERIALIZED}:given_original
        tensorflow:raw_ops.DatasetToGraph {_SERIALIZED}:returning_original
        tensorflow:raw_ops.DatasetToGraphV2 {_SERIALIZED}:returning_original
        tensorflow:raw_ops.DatasetFingerprint {_SERIALIZED}:given_original
        tensorflow:raw_ops.RegisterDataset {_SERIALIZED}:given_original
        tensorflow:raw_ops.RegisterDatasetV2 {_SERIALIZED}:given_original
        tensorflow:raw_ops.SnapshotDatasetV2 {_SERIALIZED}:given_original
        StaticHashTable._create_resource data.tables:marking_static
        gen_dataset_ops.cache_dataset_v2 data.recipes:remembering_cache
        {_REMEMBERED_STAGES}
        Dataset.__iter__ data.rebatching:iterating
        Dataset.__iter__ data.slices:iterating
        ShuffleDataset.__init__ data.seeds:sharing
        Dataset.__iter__ data.generators:iterating
        Dataset.from_generator data.generators:remembering_generator

        op_def_library._apply_op_helper building.recipes:applying_ops
        framework_ops._create_graph_constant building.recipes:making_constants
        Graph._create_op_internal building.nodes:creating_ops
        auto_control_deps._get_resource_inputs building.nodes:finding_resources
        tracing_compilation._create_concrete_function building.nodes:without_collecting
        saving.save_and_return_nodes building.nodes:without_collecting
        loading.load_partial building.nodes:without_collecting

        BaseSession.run session.runner:running
        BaseSession.close session.runner:closing
        BaseSession._call_tf_sessionrun session.runner:with_current_variables
        BaseSession._call_tf_sessionprun session.runner:with_current_variables
        SessionCallable.__call__ session.runner:with_current_variables
        SessionCallable.__init__ session.callables:noting_signature
        SessionCallable.__call__ session.callables:calling

        pywrap_tfe.TFE_Py_FastPathExecute eager.instrument.census:counting
        tracing_compilation._create_concrete_function eager.instrument.census:counting_traces
        tensorflow:compat.v1.while_loop eager.execute.loop_sites:as_site
        while_loop_module.while_loop eager.execute.loop_sites:as_site
        random_seed.get_seed eager.random.kernel_streams:noting_seeds
        EagerContext._set_global_seed eager.random.kernel_streams:forgetting
        EagerContext.clear_kernel_cache eager.random.kernel_streams:forgetting
        FuncGraph._create_op_internal eager.interpret.as_if_eager:creating_ops
        ConcreteFunction._select_forward_and_backward_functions eager.interpret.as_if_eager:watched
        tensorflow:name_scope.__enter__ eager.interpret.as_if_eager:naming_scopes
        tape_stack.push_new_tape eager.execute.tapes:numbering
        tape_stack.push_tape eager.execute.tapes:pushing
        tape_stack.pop_tape eager.execute.tapes:popping
        tensorflow:compat.v1.train.Optimizer.apply_gradients+ {_SITE} apply_gradients
    """,
    "keras": _for_keras("keras", "KerasTrainer", "keras3")
    + """
        ArrayDataAdapter.get_tf_dataset keras.keras3:without_dataset
        EpochIterator._get_iterator keras.keras3:reading_slices
        EpochIterator._enumerate_iterator keras.keras3:running_ahead
        IndexLookup.adapt keras.adapting:in_large_batches
        IndexLookup.update_state keras.adapting:waiting_for_more
        IndexLookup.finalize_state keras.adapting:finalizing
        keras:layers.TextVectorization.adapt keras.adapting:in_large_batches
        keras:layers.TextVectorization.update_state keras.adapting:waiting_for_more
        keras:utils.FeatureSpace.adapt keras.adapting:in_large_batches
        keras:layers.Normalization.adapt keras.adapting:with_arrays
        KerasVariable.assign keras.keras3:assigning_arrays
        KerasLayer.get_weights keras.keras3:getting_at_once
        KerasLayer.set_weights keras.keras3:setting_at_once
        KerasOptimizer.update_step+ keras.updates:once_for_each_shape
        KerasOptimizer._backend_apply_gradients keras.creation_trace:skipping_update
    """,
    "tf_keras": _for_keras("tf_keras", "Keras2Model", "keras2")
    + f"""
        keras2_adapters.ALL_ADAPTER_CLS keras.keras2:with_our_adapter
        keras2_adapters.get_data_handler keras.keras2:without_dataset
        DataHandler.enumerate_epochs keras.keras2:with_feeds
        DataHandler.steps keras.keras2:running_ahead
        tf_keras:layers.StringLookup.adapt keras.adapting:rebatching
        tf_keras:layers.IntegerLookup.adapt keras.adapting:rebatching
        tf_keras:layers.TextVectorization.adapt keras.adapting:rebatching
        tf_keras:optimizers.Optimizer.update_step+ keras.updates:once_for_each_shape
        tf_keras:optimizers.Optimizer._internal_apply_gradients keras.creation_trace:skipping_update
        keras2_backend._assign_value_to_variable keras.keras2:assigning_arrays
        tf_keras:optimizers.legacy.Optimizer.apply_gradients+ {_SITE} apply_gradients
    """,
    # Made once a program is to run on the host beside a GPU. By these, handles reach TensorFlow.
    "residency": """
        pywrap_tfe.TFE_Py_FastPathExecute .devices.eager_ops:running_op
        pywrap_tfe.TFE_Py_Execute .devices.eager_ops:running_op_or_function
        pywrap_tfe.TFE_Py_ExecuteCancelable .devices.eager_ops:taking_handles
        pywrap_tfe.TFE_Py_PackEagerTensors .devices.eager_ops:taking_handles
        pywrap_tfe.TF_GetCompilerIr .devices.eager_ops:taking_handles
        EagerTensorBase._copy_nograd .devices.eager_ops:taking_handles
        constant_op.convert_to_eager_tensor .devices.eager_ops:converting
    """,
    # These two are made only when an eager trace first needs them.
    "unclaimed draws": """
        gen_random_ops.random_uniform eager.random.seeded_draws:serving RandomUniform
        gen_random_ops.random_uniform_int eager.random.seeded_draws:serving RandomUniformInt
        gen_random_ops.random_standard_normal eager.random.seeded_draws:serving RandomStandardNormal
        gen_random_ops.truncated_normal eager.random.seeded_draws:serving TruncatedNormal
    """,
    "signals": """
        signal_module.signal .backend.signals:wrapping_handlers
        signal_module.getsignal .backend.signals:unwrapping_handlers
    """,
    "collector": "".join(
        f"gc:.{name} .collector:thawing_first\n"
        for name in ("get_objects", "get_referrers", "get_freeze_count", "freeze")
    ),
    # `stepfuse why` supplies its own wrappers.
    "why": """
        ConcreteFunction._call_flat call_function
        BaseSession._do_run run_session
        tracing_compilation._create_concrete_function trace
        DatasetFunction.__init__ make_stage
        Dataset.__init__ make_dataset
        Dataset.__iter__ iterate
        pywrap_profiler.ProfilerSession give_way
    """,
    "why keras": _for_why("keras"),
    "why tf_keras": _for_why("tf_keras"),
}

_INHERITED = object()
_made: dict[str, list[tuple[Any, str, Any]]] = {}  # By group: each owner, name and stock value.
_lock = threading.RLock()


def _wrapper(name: str) -> Method:
    return pkgutil.resolve_name("stepfuse" + (name if name[0] == "." else f".frontends.{name}"))


def install(group: str, find_wrapper: Callable[[str], Method] = _wrapper) -> None:
    """Makes all of the group's patches, once. If that raises, it has made none."""
    private.probe(group)
    rows = [line.split() for line in PATCHES[group].splitlines() if line.strip()]
    wrappers = [find_wrapper(row[1]) for row in rows]  # Importing under the lock could deadlock.
    with _lock:
        if group in _made:
            return
        made = _made[group] = []
        try:
            for (target, _, *arguments), wrapper in zip(rows, wrappers, strict=True):
                for owner, name in _owners(target):
                    replacement = _wrapped(inspect.getattr_static(owner, name), wrapper, arguments)
                    made.append((owner, name, vars(owner).get(name, _INHERITED)))
                    setattr(owner, name, replacement)
        except BaseException:
            uninstall(group)
            raise


def uninstall(group: str) -> None:
    """Puts back what the group replaced."""
    with _lock:
        for owner, name, stock in reversed(_made.pop(group, [])):
            if stock is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, stock)


def _wrapped(stock: Any, wrapper: Method, arguments: list[str]) -> Any:
    if isinstance(stock, staticmethod):
        return staticmethod(_wrapped(stock.__func__, wrapper, arguments))
    new = wrapper(stock, *arguments)
    return functools.wraps(stock)(new) if type(new) is FunctionType else new


def _owners(target: str) -> list[tuple[Any, str]]:
    path, name = target.rstrip("+").rsplit(".", 1)
    owner = pkgutil.resolve_name(path) if ":" in path else getattr(private, path)
    if not target.endswith("+"):
        return [(owner, name)]
    definer = next(base for base in owner.__mro__ if name in vars(base))
    return [(each, name) for each in {definer, *_library_subclasses(owner)} if name in vars(each)]


def _library_subclasses(kind: Any) -> Iterator[type]:
    for child in kind.__subclasses__():
        if child.__module__.partition(".")[0] in private.LIBRARIES:
            yield child
            yield from _library_subclasses(child)
