"""How a step runs on TensorFlow, whose graphs cannot know who will run them.

Such a graph holds one version of the step for each target, as functions that share
an `api_implements` name. It calls the version for exporters, and Grappler swaps in
the one for the device. Keras leaves XLA off on a CPU, so that version asks for it.
"""

import functools
import math
import re
import uuid
from collections.abc import Callable, Hashable, Iterator, Sequence

import tensorflow as tf
from tensorflow.python.eager import context, record
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext
from tensorflow.python.types.core import ConcreteFunction
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from keras_pooling import plan as planning
from keras_pooling.backend.base import Linear, Step
from keras_pooling.hints import Size, Tensor
from keras_pooling.jobs import Job, with_axes
from keras_pooling.routes import Plan, Planner, Plans, Route, Target

_KERNELS = Route.POOL, Route.LINEAR, Route.DEPTHWISE
SMALL_EAGER = Target(
    (*_KERNELS, Route.POOL_GRADIENT, Route.RESIZE),
    finite_only=True,
    onednn=IsMklEnabled(),  # By default, on CPUs with AVX-512.
)
CPU = SMALL_EAGER._replace(kernels=(*SMALL_EAGER.kernels, Route.SPARSE))
DEVICE = Target((Route.DEPTHWISE,), cpu=False)
EXPORT = Target((*_KERNELS, Route.SHUFFLE), exported=True)
XLA_PASS = Target(fuses=True)  # One pass, compiled alone for a CPU.
XLA_CPU = Target((Route.POOL,), fuses=True)
XLA_DEVICE = Target(fuses=True, cpu=False)

Specs = tuple[tf.TensorSpec, ...]
_compiled: dict[Hashable, ConcreteFunction] = {}  # For eager calls.


def under_xla() -> bool:
    return bool(GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()))


def _accelerators() -> set[str]:
    return {device.device_type for device in tf.config.get_visible_devices()} - {"CPU"}


def _is_inside(pattern: str) -> bool:
    """Whether the graph being traced, or one around it, has such a name."""
    graph = tf.compat.v1.get_default_graph()
    while graph is not None and not re.search(pattern, getattr(graph, "name", "")):
        graph = getattr(graph, "outer_graph", None)
    return graph is not None


def _stays_on_this_cpu() -> bool:
    """The steps of Keras's `fit` and `predict` never leave the process."""
    return _is_inside("_step_on_(data|iterator)") and not _accelerators()


def _needs_versions() -> bool:
    """False if this graph's device is known, or if Grappler would not choose for it."""
    if _is_inside("^Dataset_") or _stays_on_this_cpu():  # The first is `tf.data`.
        return False
    options = tf.config.optimizer.get_experimental_options()
    selects = options.get("implementation_selector", True)
    return bool(selects and not options.get("disable_meta_optimizer"))


def target(x: Tensor, training: bool) -> Target:
    if tf.executing_eagerly():
        cpu = CPU if planning.eager_sparse(math.prod(x.shape)) else SMALL_EAGER
        return cpu if "CPU" in x.device else DEVICE
    if under_xla():
        return XLA_DEVICE if _accelerators() else XLA_CPU
    if _accelerators() and not _needs_versions():
        return DEVICE
    compiles = planning.graph_compiles(tuple(x.shape), training)
    return XLA_PASS if compiles and not debuggers() else CPU  # XLA lacks their checks.


def compiles_here(x: Tensor, training: bool) -> bool:
    """Whether this graph compiles its passes one by one, and has only a CPU."""
    return not _accelerators() and target(x, training) == XLA_PASS


def target_for(planner: Planner, job: Job, x: Tensor, training: bool) -> Target:
    """The target for one bare job."""
    found, shape = target(x, training), tuple(x.shape)
    skips = found == XLA_PASS and planning.skips_xla(planner, job, shape, training, CPU)
    return CPU if skips else found


def _with_sizes(job: Job, swap: Callable[[Size], Size]) -> Job:
    return with_axes(job, [type(axis)(*map(swap, axis)) for axis in job.axes])


def bare(job: Job) -> tuple[Job, list[Tensor]]:
    """The job with None for each size that is a tensor, and those tensors."""
    sizes: list[Tensor] = []
    if all(axis.static for axis in job.axes):
        return job, sizes
    return _with_sizes(job, lambda n: sizes.append(n) if tf.is_tensor(n) else n), sizes


def local(linear: Linear) -> Linear:
    """The map on tensors of the current graph.

    A function's gradient is a graph of its own, whose gradient cannot see past it.
    """

    def here(x: Size) -> Size:
        outside = tf.is_symbolic_tensor(x) and x.graph is not graph
        return tf.identity(x) if outside else x

    if tf.executing_eagerly():
        return linear
    graph = tf.compat.v1.get_default_graph()
    step, transpose = (s._replace(job=_with_sizes(s.job, here)) for s in linear[:2])
    return Linear(step, transpose, tuple(map(here, linear.fixed)))


def _sized(job: Job, sizes: Iterator[Tensor]) -> Job:
    """The reverse of `bare`."""
    return _with_sizes(job, lambda n: next(sizes) if n is None else n)


def _call(step: Step, plan: Plan, inputs: Sequence[Tensor]) -> Tensor:
    """Runs a step with a bare job on its sizes followed by its tensors."""
    rest: Iterator[Tensor] = iter(inputs)
    return step.function(plan, _sized(step.job, rest), *rest)


def _guarded(step: Step, plans: Plans, inputs: Sequence[Tensor]) -> Tensor:
    """The first plan's result if its guard holds, or else that of a safe plan."""
    plan = plans[0]
    first = functools.partial(_call, step, plan, inputs)
    if plan.guard is None:
        return first()
    job = _sized(step.job, iter(inputs))
    *_, x = [tensor for tensor in inputs if tensor.dtype.is_floating]
    fine = tf.convert_to_tensor(planning.sizes_fit(plan, job))
    y = first() if plan.guard in ("late", "output") else None
    if plan.guard == "probe" and step.probe:
        fine = tf.cond(fine, functools.partial(step.probe, plan, job), lambda: False)
    elif plan.guard != "sizes":
        total = tf.nn.l2_loss(tf.cast(y if plan.guard == "output" else x, tf.float32))
        fine &= tf.math.is_finite(total)
    safe = next(plan for plan in plans if plan.guard is None)
    shapes = []

    def usually() -> Tensor:
        result = first() if y is None else y
        shapes.append(result.shape)
        return result

    def otherwise() -> Tensor:
        seldom = planning.seldom_falls_back(step.job)
        if tf.executing_eagerly() or not (seldom and _stays_on_this_cpu()):
            return _call(step, safe, inputs)
        # Tracing it would delay a model's first step by half.
        late = tf.py_function(lambda *x: _call(step, safe, x), inputs, x.dtype)
        return tf.ensure_shape(late, shapes[0])

    return tf.cond(fine, usually, otherwise)


def _traced(
    function: Callable[..., Tensor], specs: Specs, **options: object
) -> ConcreteFunction:
    graph = tf.function(lambda *inputs: function(inputs), autograph=False, **options)
    return graph.get_concrete_function(*specs)


def _specs(inputs: Sequence[Tensor]) -> Specs:
    return tuple(tf.TensorSpec(x.shape, x.dtype) for x in inputs)


def debuggers() -> Hashable:
    """The callbacks, such as `enable_check_numerics`, that a trace bakes in."""
    return tuple(context.context().op_callbacks)


@functools.lru_cache(maxsize=512)
def _with_xla(step: Step, specs: Specs) -> ConcreteFunction:
    """One function for equal steps, so that TensorFlow merges or compiles them once."""
    plan = step.planner(step.job, XLA_PASS)[0]
    whole = planning.compiles_whole(plan, step.job)
    return _traced(functools.partial(_call, step, plan), specs, jit_compile=whole)


def _on(target: Target, step: Step, inputs: Sequence[Tensor]) -> Tensor:
    if target == XLA_PASS:
        return _with_xla(step, _specs(inputs))(*inputs)
    return _guarded(step, step.planner(step.job, target), inputs)


@functools.lru_cache(maxsize=512)
def _versions(
    step: Step, specs: Specs, default: Target, cpu: Target, _: Hashable
) -> list[ConcreteFunction]:
    """The default version, then one for each kind of device that it does not suit."""
    targets = {None: default, "CPU": cpu}
    if default != DEVICE:
        targets |= dict.fromkeys({"GPU"} | _accelerators(), DEVICE)
    # Saved models from other processes may meet this one in a graph.
    name, versions = f"keras_pooling_{uuid.uuid4().hex}", []
    for device, target in targets.items():
        marks = {"api_implements": name}
        marks |= {"api_preferred_device": device} if device else {}
        function = functools.partial(_on, target, step)
        versions.append(_traced(function, specs, experimental_attributes=marks))
    return versions


@functools.lru_cache(maxsize=1024)
def _calls(_: Hashable) -> list[int]:
    return [0]


def _eagerly(step: Step, tensors: Sequence[Tensor], target: Target) -> Tensor:
    key = step, *[(*x.shape, x.dtype) for x in tensors]
    if target.cpu and not tf.config.functions_run_eagerly() and not debuggers():
        calls = _calls(key)
        calls[0] += 1
        values = math.prod(tensors[0].shape)
        so_far = step.planner, step.job, target, calls[0], values, len(_compiled)
        if key not in _compiled and planning.eager_compiles(*so_far):
            _compiled[key] = _with_xla(step, _specs(tensors))
        if function := _compiled.get(key):  # Its own checks would double a small call.
            return function._call_flat(list(tensors), function.captured_inputs)
    return _on(target, step, tensors)


def run(step: Step, tensors: Sequence[Tensor], training: bool) -> Tensor:
    """The step's result, outside XLA. Nobody exports what runs only in `training`."""
    step = step.lone  # As all are here, so that equal passes compile only once.
    job, sizes = bare(step.job)
    cpu = target_for(step.planner, job, tensors[0], training)
    with record.stop_recording():
        if tf.executing_eagerly():
            return _eagerly(step, tensors, cpu)
        step = step._replace(job=job)
        inputs, default = [*sizes, *tensors], DEVICE if training else EXPORT
        joined = training and planning.joins_forward_pass(step.planner, cpu)
        if (joined and not _accelerators()) or not _needs_versions():
            return _on(cpu, step, inputs)
        first, *others = _versions(step, _specs(inputs), default, cpu, debuggers())
        for version in others:
            version.add_to_graph()
        return first(*inputs)
