"""Every private name of TensorFlow and Keras that we use. No other module may spell one.

Each row of `NAMES` is `our name: "module:object attributes..."`, and `private.<our name>` is that
object. Each attribute that starts with an underscore gets an accessor without it:

    _count     private.count(dataset)            _count=    also private.set_count(dataset, 3)
    _numpy()   private.numpy(tensor)             _count?    None where it is missing
    _run(...)  private.run(session, *arguments)  rows:_x    the accessor is called `rows`

`probe` checks a whole group against the installed version, before any of its patches is made.
"""

import inspect
import operator
import pkgutil
import re
from collections.abc import Callable
from typing import Any

LIBRARIES = ("tensorflow", "keras", "tf_keras")  # The last two import the first.

_EAGER, _OPS = "tensorflow.python.eager", "tensorflow.python.ops"
_FRAMEWORK, _DATA = "tensorflow.python.framework", "tensorflow.python.data.ops"
_FUNCTIONS = f"{_EAGER}.polymorphic_function"
_AUTOGRAPH = "tensorflow.python.autograph"
TRACKING = "tensorflow.python.trackable"
_ADAPTERS, _ENGINE = "keras.src.trainers.data_adapters", "tf_keras.src.engine"
_MODEL = "metrics run_eagerly distribute_strategy stop_training _flatten_layers()"

_TENSORFLOW = {
    # Eager execution.
    "context": f"{_EAGER}.context context_safe anonymous_name ensure_initialized eager_mode",
    "eager_context": f"{_EAGER}.context:context",
    "global_seed": f"{_EAGER}.context:global_seed",
    "EagerContext": f"{_EAGER}.context:Context _thread_local_data context_handle:_handle _rng",
    "EagerTensor": f"{_FRAMEWORK}.ops:EagerTensor _numpy() _shape_tuple() _datatype_enum() _id"
    " _handle_data= _copy_nograd() _num_elements() handle_name:_name?=",
    "EagerTensorBase": f"{_FRAMEWORK}.ops:_EagerTensorBase",
    "SymbolicTensor": f"{_FRAMEWORK}.ops:SymbolicTensor _as_tf_output()",
    "constant_op": f"{_FRAMEWORK}.constant_op",
    "DType": "tensorflow:DType _handle_data _is_ref_dtype",
    "OpError": "tensorflow:errors.OpError _message=",
    "eager_extension": "tensorflow.python._pywrap_tfe",
    "pywrap_tfe": "tensorflow.python.pywrap_tfe TFE_Py_Execute TFE_Py_TapeSetIsEmpty"
    " TFE_Py_TapeSetRecordOperation TFE_Py_TapeVariableAccessed",
    "eager_execute": f"{_EAGER}.execute:execute",
    "traceback_utils": "tensorflow.python.util.traceback_utils",
    "is_op_determinism_enabled": f"{_FRAMEWORK}.config:is_op_determinism_enabled",
    "random_seed": f"{_FRAMEWORK}.random_seed",
    "gen_math_ops": f"{_OPS}.gen_math_ops mean",
    "gen_random_ops": f"{_OPS}.gen_random_ops",
    "ResourceVariable": f"{_OPS}.resource_variable_ops:ResourceVariable _trainable _lazy_read(...)"
    " _unique_id?",
    "BaseVariable": f"{_OPS}.resource_variable_ops:BaseResourceVariable variable_handle:_handle?",
    "UnreadVariable": f"{_OPS}.resource_variable_ops:_UnreadVariable",
    "variable_accessed": f"{_OPS}.resource_variable_ops:variable_accessed",
    "TensorArray": "tensorflow:TensorArray _implementation",
    "GraphTensorArray": f"{_OPS}.tensor_array_ops:_GraphTensorArrayV2 _flow=",
    "EagerTensorArray": f"{_OPS}.tensor_array_ops:_EagerTensorArray elements:_tensor_array="
    " _element_shape= _clear_after_read _infer_shape _dynamic_size",
    "ListWrapper": f"{TRACKING}.data_structures:ListWrapper _storage",
    "DictWrapper": f"{TRACKING}.data_structures:_DictWrapper",
    "TupleWrapper": f"{TRACKING}.data_structures:_TupleWrapper",
    "while_loop_module": f"{_OPS}.while_loop while_loop",
    # Gradients.
    "GradientTape": "tensorflow:GradientTape _tape _watched_variables= _watch_accessed_variables",
    "tape_stack": f"{_EAGER}.tape Tape",
    "record": f"{_EAGER}.record could_possibly_record record_operation stop_recording",
    "Decorated": f"{_OPS}.custom_gradient:Bind decorator:_d decorated:_f",
    "call_with_gradient": f"{_OPS}.custom_gradient:_eager_mode_decorator",
    # Graphs and functions.
    "framework_ops": f"{_FRAMEWORK}.ops uid get_default_graph",
    "Operation": "tensorflow:Operation _id _get_control_flow_context() _init(...) _c_op"
    " _original_op=",
    "TensorShape": "tensorflow:TensorShape _dims",
    "Graph": "tensorflow:Graph _name_stack= _control_dependencies_stack _mutation_lock() _c_graph"
    " _control_dependencies_for_inputs(...) _default_original_op _create_op_helper(...)",
    "op_def_library": f"{_FRAMEWORK}.op_def_library",
    "auto_control_deps": f"{_FRAMEWORK}.auto_control_deps",
    "extract_stack": "tensorflow.python.util.tf_stack:extract_stack",
    "c_api": "tensorflow.python.client.pywrap_tf_session TF_NewOperation TF_AddInput"
    " TF_AddInputList TF_AddControlInput TF_SetAttrValueProto TF_FinishOperation"
    " TF_SetOpStackTrace",
    "FuncGraph": f"{_FRAMEWORK}.func_graph:FuncGraph _create_op_internal(...) _functions"
    " _get_function(...) _add_function_recursive(...) _collections _watched_variables"
    " _distribution_strategy_stack _building_function=",
    "BranchGraph": f"{_OPS}.control_flow_v2_func_graphs:CondBranchFuncGraph",
    "build_cond": f"{_OPS}.cond_v2:_build_cond",
    "ControlDependencies": f"{_FRAMEWORK}.auto_control_deps:AutomaticControlDependencies",
    "Function": f"{_FUNCTIONS}.polymorphic_function:Function _run_functions_eagerly _jit_compile"
    " _function_cache _lock _descriptor_cache _created_variables _no_variable_creation_config"
    " _reduce_retracing",
    "VariableOfATrace": f"{_FUNCTIONS}.polymorphic_function:UnliftedInitializerVariable",
    "MethodTarget": f"{_FUNCTIONS}.tf_method_target:TfMethodTarget",
    "tracing_compilation": f"{_FUNCTIONS}.tracing_compilation",
    "OptionalXlaContext": f"{_FUNCTIONS}.polymorphic_function:OptionalXlaContext",
    "ConcreteFunction": f"{_FUNCTIONS}.concrete_function:ConcreteFunction from_func_graph"
    " _call_flat(...) _inference_function",
    "AtomicFunction": f"{_FUNCTIONS}.atomic_function:AtomicFunction call_flat cached_definition",
    "InterpolateRuntimeError": f"{_FUNCTIONS}.atomic_function:InterpolateRuntimeError",
    "function_type": "tensorflow.core.function.polymorphism.function_type"
    " from_structured_signature",
    "trace_type": "tensorflow.core.function.trace_type from_value",
    "Weakref": "tensorflow.core.function.trace_type.default_types:Weakref",
    "handles": f"{_OPS}.handle_data_util copy_handle_data create_handle_data set_handle_data"
    " get_resource_handle_data",
    "is_onednn_enabled": "tensorflow.python.util._pywrap_util_port:IsMklEnabled",
    "kernels_for_op": f"{_FRAMEWORK}.kernels:get_registered_kernels_for_op",
    "op_def_registry": f"{_FRAMEWORK}.op_def_registry get",
    "py_functions": f"{_OPS}.script_ops:_py_funcs insert get",
    "EagerFunc": f"{_OPS}.script_ops:EagerFunc _func",
    "tensor_protos": "tensorflow.core.framework.tensor_pb2 TensorProto VariantTensorDataProto",
    "Transpiler": f"{_AUTOGRAPH}.impl.api:PyToTF conversions:_cache",
    "ConvertedFactory": f"{_AUTOGRAPH}.pyct.transpiler:_PythonFnFactory converted_name:_name"
    " _unbound_factory=",
    "load_source": f"{_AUTOGRAPH}.pyct.loader:load_source",
    "inspect_utils": f"{_AUTOGRAPH}.pyct.inspect_utils",
    "saving": "tensorflow.python.saved_model.save",
    "loading": "tensorflow.python.saved_model.load",
    "origin_info": f"{_AUTOGRAPH}.pyct.origin_info LineLocation Location OriginInfo",
    # Sessions.
    "BaseSession": "tensorflow.python.client.session:BaseSession _do_run(...) _closed",
    "SessionCallable": "tensorflow.python.client.session:BaseSession._Callable _session",
    "ScopedTFBuffer": f"{_FRAMEWORK}.c_api_util:ScopedTFBuffer",
    # Datasets.
    "gen_dataset_ops": f"{_OPS}.gen_dataset_ops dataset_cardinality iterator_get_next"
    " shuffle_dataset_v3",
    "experimental_dataset_ops": f"{_OPS}.gen_experimental_dataset_ops",
    "data_nest": "tensorflow.python.data.util.nest flatten flatten_up_to",
    "Dataset": "tensorflow:data.Dataset input_datasets:_inputs() _variant_tensor _flat_types"
    " _variant_tensor_attr= _common_args _options_attr",
    "Options": "tensorflow:data.Options _to_proto()",
    "options_proto": "tensorflow.core.framework.dataset_options_pb2:Options",
    "StaticHashTable": "tensorflow:lookup.StaticHashTable",
    "OwnedIterator": f"{_DATA}.iterator_ops:OwnedIterator _create_iterator(...) _type_spec"
    " _iterator_resource _flat_output_types _flat_output_shapes _element_spec= _dataset="
    " _get_next_call_count=",
    "BatchDataset": f"{_DATA}.batch_op:_BatchDataset _input_dataset _batch_size _drop_remainder",
    "CacheDataset": f"{_DATA}.cache_op:CacheDataset _filename",
    "ConcatenateDataset": f"{_DATA}.concatenate_op:_ConcatenateDataset",
    "FilterDataset": f"{_DATA}.filter_op:_FilterDataset _predicate",
    "FlatMapDataset": f"{_DATA}.flat_map_op:_FlatMapDataset _map_func",
    "MapDataset": f"{_DATA}.map_op:_MapDataset _map_func",
    "OptionsDataset": f"{_DATA}.dataset_ops:_OptionsDataset",
    "ParallelMapDataset": f"{_DATA}.map_op:_ParallelMapDataset _map_func _num_parallel_calls",
    "PrefetchDataset": f"{_DATA}.prefetch_op:_PrefetchDataset _buffer_size",
    "RangeDataset": f"{_DATA}.range_op:_RangeDataset _start _stop _step _output_type",
    "RepeatDataset": f"{_DATA}.repeat_op:_RepeatDataset _count",
    "ShuffleDataset": f"{_DATA}.shuffle_op:_ShuffleDataset _buffer_size _seed _seed2"
    " _reshuffle_each_iteration",
    "SkipDataset": f"{_DATA}.skip_op:_SkipDataset _count",
    "TakeDataset": f"{_DATA}.take_op:_TakeDataset _count",
    "TensorDataset": f"{_DATA}.from_tensors_op:_TensorDataset _tensors",
    "TensorSliceDataset": f"{_DATA}.from_tensor_slices_op:_TensorSliceDataset _tensors",
    "WindowDataset": f"{_DATA}.window_op:_WindowDataset _size _shift _stride _drop_remainder",
    "ZipDataset": f"{_DATA}.zip_op:_ZipDataset",
}
_KERAS = {
    "KerasTrainer": "keras.src.models.model:Trainer _flatten_metrics_in_order(...)",
    "KerasModel": f"keras:Model {_MODEL} stop_evaluating stop_predicting steps_per_execution"
    " _compile_loss? _compile_metrics? _functional? _outputs_struct?",
    "KerasLayer": "keras.layers:Layer _losses _loss_ids",
    "KerasOptimizer": "keras.optimizers:Optimizer _learning_rate _get_variable_index(...)"
    " optimized_variables:_trainable_variables",
    "KerasTensor": "keras:KerasTensor _keras_history?",
    "KerasVariable": "keras:Variable _value",
    "IndexLookup": "keras.src.layers.preprocessing.index_lookup:IndexLookup",
    "KerasProgbar": "keras.utils:Progbar _values?",
    "keras_state": "keras.src.backend.common.global_state GLOBAL_STATE_TRACKER",
    "ArrayDataAdapter": f"{_ADAPTERS}.array_data_adapter:ArrayDataAdapter arrays:_inputs="
    " _batch_size _num_samples _shuffle _tf_shuffle? _num_data_shards?",
    "convert_to_sliceable": f"{_ADAPTERS}.array_slicing:convert_to_sliceable",
    "EpochIterator": "keras.src.backend.tensorflow.trainer:TFEpochIterator _get_iterator"
    " _num_batches _steps_seen num_batches steps_per_epoch steps_per_execution",
}
_KERAS_2 = {
    "Keras2Model": f"tf_keras:Model {_MODEL} autotune_steps_per_execution _steps_per_execution"
    " _is_graph_network _nested_outputs?",
    "Keras2Generator": "tf_keras.src.backend:RandomGenerator generator_seed:_seed",
    "Keras2CallbackList": "tf_keras.callbacks:CallbackList callbacks _check_timing=",
    "Keras2Optimizer": "tf_keras.optimizers:Optimizer _index_dict? _var_key(...)",
    "keras2_backend": "tf_keras.src.backend global_learning_phase_is_set",
    "keras2_calls": f"{_ENGINE}.base_layer_utils call_context _call_context",
    "flatten_metrics": f"{_ENGINE}.training:flatten_metrics_in_order",
    "keras2_adapters": f"{_ENGINE}.data_adapter",
    "TensorLikeAdapter": f"{_ENGINE}.data_adapter:TensorLikeDataAdapter _dataset= _batch_size="
    " _size= _partial_batch_size=",
    "DataHandler": f"{_ENGINE}.data_adapter:DataHandler inferred_steps _dataset _current_step="
    " _step_increment=",
    "class_weighting": f"{_ENGINE}.data_adapter:_make_class_weight_map_fn",
    "process_tensorlike": f"{_ENGINE}.data_adapter:_process_tensorlike",
}
_WHY = {
    "DatasetFunction": f"{_DATA}.structured_function:StructuredFunctionWrapper",
    "pywrap_profiler": "tensorflow.python.profiler.internal._pywrap_profiler ProfilerSession",
    "xplane": "tensorflow.tsl.profiler.protobuf.xplane_pb2 XSpace",
}
NAMES = {"tensorflow": _TENSORFLOW, "keras": _KERAS, "tf_keras": _KERAS_2, "why": _WHY}
NAMES["signals"] = {"signal_module": "_signal valid_signals"}  # Python's own.
NAMES["processes"] = {"Process": "multiprocessing.process:BaseProcess process_config:_config"}

# Names that are only compared with others, so cannot be probed. First, attributes of graphs.
MUST_USE_XLA, NO_INLINE, COLOCATION = "_XlaMustCompile", "_noinline", "_class"
LOWERS_CONTROL_FLOW, GRADIENT_OVERRIDE = "_lower_using_switch_merge", "_gradient_op_type"
READ_VARIABLES, KERNEL_LABEL = "_ReadVariablesOp", "_kernel"
SEND_PREFIX, TRACE_LEVEL_SYMBOL = "_send_", "_ZN3tsl8profiler8internal13g_trace_levelE"
TENSOR_ATTACHMENTS = ("_keras_mask", "_keras_logits")  # Keras hangs tensors on tensors as these.
MODULE_SEARCH, METRIC_SCRATCH = "_flatten", "_call_result"
TEXT_OPTIONS = ("_standardize", "_split", "_ngrams", "_output_mode")  # Of a TextVectorization.
KERAS_2_COUNTS = "_obj_reference_counts_dict"  # Of a layer's attributes, for deleting them.
KERAS_NAMES = ("name", "_name", "path", "_path", "_parent_path")
# Attributes of Keras's objects that tracing a step does not read, or that others determine.
KERAS_BOOKKEEPING = re.compile(
    r"_self_\w+|_stepfuse\w+|_tracker|_auto_config|_called|_loss_ids|_initial_seed|_nodes"
    r"|_(in|out)bound_nodes|_initializer|_eval_epoch_iterator"
    r"|(train|test|predict)_function|stop_\w+|_compile_config|_build_shapes_dict|_initial_epoch"
    # Keras 2's.
    r"|_(in|out)bound_nodes_value|_obj_reference_counts_dict|_metrics_lock|_checkpoint|history"
    r"|_compiled_trainable_state|train_tf_function|_eval_data_handler|_thread_local"
    r"|_network_nodes|_coalesced_children|_call_result|_(recurrent_)?dropout_mask_cache"
)
# More of them, by the name of a class or of its base.
KERAS_UNREAD = {
    "Variable": KERAS_NAMES,
    "KerasTensor": KERAS_NAMES,
    "Layer": ("_losses",),
    "RandomGenerator": ("_built",),
}
# The lists in which layers and metrics keep their parts.
SUBMETRICS, KERAS_PARTS = ("metrics", "_metrics"), ("_layers", "_metrics", "_variables")
KERAS_2_PARTS = ("_self_tracked_trackables", "_metrics", "_non_trainable_weights")
# Modules and functions, as they appear in a stack.
OPTIMIZERS = ("keras.src.optimizers.", "tf_keras.src.optimizers.")
LAYER_CODE = re.compile(  # The modules whose functions Keras's steps call.
    r"(tf_)?keras\.(?!src\.(applications|datasets|legacy)\b)"
    r"|tensorflow$|tensorflow\._api\.v2\.(?!compat)"
)
KERAS_SETTINGS = ("keras.src.backend.config", "tf_keras.src.backend_config")
VARIABLE_OPS = f"{_OPS}.gen_resource_variable_ops"
TENSOR_ARRAYS, SHOULD_USE = f"{_OPS}.tensor_array_ops", "tensorflow.python.util.tf_should_use"
ASKS_IF_EAGER = {(f"{_EAGER}.context", f"executing_eagerly{it}") for it in ("", "_v1")} | {
    (f"{_FRAMEWORK}.ops", "inside_function")
}
STATIC_VALUE = (f"{_FRAMEWORK}.tensor_util", "constant_value")
API_WRAPPERS = ("tensorflow.python.util.dispatch", "tensorflow.python.util.traceback_utils")
AUTOGRAPH_API = f"{_AUTOGRAPH}.impl.api"
VARIABLE_IDENTITIES = ("_unique_id", "_shared_name")
OP_CREATION = (f"{_FRAMEWORK}.ops", "_init")
TRACKING_PREFIX = ("_self_unconditional", "_self_name_based", "_self_saveable")
FUNCTION_CALL = (f"{_FUNCTIONS}.polymorphic_function", "__call__")
SEED_REQUEST = (f"{_FRAMEWORK}.random_seed", "get_seed")
EFFECTS = {
    ("warnings", "_showwarnmsg"): "a warning is shown",
    ("_py_warnings", "_showwarnmsg"): "a warning is shown",
    ("tensorflow.python.platform.tf_logging", "error"): "TensorFlow logs an error",
    ("keras.src.utils.naming", "auto_name"): "a Keras object is created",
    ("tf_keras.src.backend", "unique_object_name"): "a Keras object is created",
    ("keras.src.layers.layer", "build_wrapper"): "a layer is built",
    (f"{_ENGINE}.base_layer", "add_weight"): "a layer is built",
    (f"{_OPS}.resource_variable_ops", "_init_from_args"): "a variable is created",
    (f"{_FUNCTIONS}.tracing_compilation", "_create_concrete_function"): "a tf.function is traced",
}
TRACING = ("func_graph_from_py_func", "_create_concrete_function", "_initialize")
BUILDING = ("_functional_construction_call", "build_wrapper", "_maybe_build", "_symbolic_build")
REGULARIZING = {"_get_regularization_losses", "_loss_for_variable"}
RUNNING_A_GRAPH = ("call_function", "_call_tf_sessionrun")
DATASET_FUNCTIONS = f"{_DATA}.structured_function"
FUNCTION_MACHINERY = re.compile(rf"{_FUNCTIONS}|tensorflow.python.util|stepfuse|wrapt")
RENDERS_TRACEBACK = "_render_traceback_"  # IPython asks an exception for this.
CALLING = ("polymorphic_function.py", "_call")

_ROWS = {name: row.split() for group in NAMES.values() for name, row in group.items()}
_ATTRIBUTE = re.compile(r"(?:(\w+):)?(\w+)(\(\)|\(\.\.\.\)|\?)?(=?)")
SPELLED: dict[str, str] = {}  # By accessor: its attribute.


def probe(group: str) -> None:
    """Raises ImportError unless the installed version has each object and attribute."""
    for name in NAMES.get(group, ()):
        owner = __getattr__(name)
        for _, attribute, kind, _ in _ATTRIBUTE.findall(" ".join(_ROWS[name][1:])):
            if not (kind == "?" or hasattr(owner, attribute) or _is_set_by(owner, attribute)):
                raise ImportError(f"{_ROWS[name][0]} has no {attribute}")


def release_of(tensorflow: Any) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", str(getattr(tensorflow, "__version__", "")))[:2]))


def spell(expression: str, accessor: str) -> str:
    """For generated Python: the attribute of `expression` that an accessor reads."""
    return f"{expression}.{SPELLED[accessor]}"


def module_name(name: str) -> str:
    """For finding one of the table's modules in `sys.modules`, without importing it."""
    return _ROWS[name][0]


def __getattr__(name: str) -> Any:
    if name not in _ROWS:
        raise AttributeError(name)
    try:
        return globals().setdefault(name, pkgutil.resolve_name(_ROWS[name][0]))
    except AttributeError as error:
        raise ImportError(f"{_ROWS[name][0]} is missing ({error})") from error


def _is_set_by(owner: Any, name: str) -> bool:
    """Whether this is a class whose methods name the attribute, which its instances then have."""
    members = (member for base in getattr(owner, "__mro__", ()) for member in vars(base).values())
    methods = (inspect.unwrap(member) for member in members if inspect.isfunction(member))
    return any(name in method.__code__.co_names for method in methods if inspect.isfunction(method))


def _add_accessors(alias: str, attribute: str, kind: str, is_settable: str) -> None:
    getters: dict[str, Callable[..., Any]] = {
        "": operator.attrgetter(attribute),
        "()": operator.methodcaller(attribute),
        "(...)": lambda owner, *args, **kwargs: getattr(owner, attribute)(*args, **kwargs),
        "?": lambda owner: getattr(owner, attribute, None),
    }
    name = alias or attribute[1:]
    globals()[name], SPELLED[name] = getters[kind], attribute
    if is_settable:
        globals()[f"set_{name}"] = lambda owner, value: setattr(owner, attribute, value)


for _found in _ATTRIBUTE.findall(" ".join(word for row in _ROWS.values() for word in row[1:])):
    if _found[1].startswith("_"):
        _add_accessors(*_found)
