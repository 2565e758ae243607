"""Turn a function of one batch into a graph, and decide whether XLA should compile it."""

from collections.abc import Callable, Mapping, Sequence

import keras
import optree
import tensorflow as tf

from fedkit.jobs import Vector
from fedkit.tasks.keras._fast.graphs import Traced, operations
from fedkit.tasks.keras._fast.lowering.layers import convolutions, lowered
from fedkit.tasks.keras._fast.seeding import seeded

type Inputs = Vector | tuple[Inputs, ...] | Mapping[str, Inputs]

# Runs operations one after another, which for small ones is much quicker than scheduling them.
EXECUTOR = "SINGLE_THREADED_EXECUTOR"
# Each takes XLA about two seconds and 40 MB. With more, an ordinary graph starts far sooner and is about as fast.
_MOST_CONVOLUTIONS = 3


def graph_of(function: Callable[..., object], specs: Sequence[tf.TensorSpec], for_xla: bool = False) -> Traced:
    """Traced for the `EXECUTOR`, which cannot run loops in the form that TensorFlow otherwise gives them."""
    with tf.experimental.function_executor_type(EXECUTOR):
        return tf.function(function, jit_compile=for_xla or None, autograph=False).get_concrete_function(*specs)


def spec_of(array: Vector, *leading: int | None) -> tf.TensorSpec:
    """The type of an array like this one, but for the `leading` lengths."""
    return tf.TensorSpec([*leading, *array.shape[len(leading) :]], tf.string if array.dtype.hasobject else array.dtype)


def batch_specs(sample: Inputs, rows: int | None) -> list[tf.TensorSpec]:
    """The types of the arrays in a batch of examples like these."""
    return [spec_of(array, rows) for array in optree.tree_leaves(sample)]


def trace(function: Callable[..., object], sample: Inputs, rows: int | None = None, *whole: Inputs) -> Traced:
    """A graph of `function(batch, *whole)` that takes all their arrays, one after another.

    A fixed number of `rows` is for XLA, which needs a recurrent layer's loop and its gradient in a form of its own.
    """
    structure = optree.tree_structure((sample, *whole))
    specs = [*batch_specs(sample, rows), *map(spec_of, optree.tree_leaves(whole))]
    return seeded(lambda: graph_of(lambda *arrays: function(*structure.unflatten(arrays)), specs, bool(rows)))


def trace_for_xla(
    model: keras.Model, function: Callable[..., object], sample: Inputs, rows: int, *whole: Inputs
) -> Traced | None:
    """The same for exactly `rows` examples, or None if XLA could not run it, or not well.

    The model alone decides, never a timing: the two paths differ in their last bits.
    """
    if convolutions(model) > _MOST_CONVOLUTIONS:
        return None
    try:
        with lowered(model):
            traced = trace(function, sample, rows, *whole)
        if any("Conv" in operation for operation in operations(traced)):
            return None

        def step(chosen: tf.Tensor, *others: tf.Tensor) -> None:
            traced(*(tf.gather(array, chosen) for array in optree.tree_leaves(sample)), *others)

        with tf.device("CPU"):
            others = map(tf.constant, optree.tree_leaves(whole))
            code = with_xla(step).experimental_get_compiler_ir(tf.zeros(rows, tf.int32), *others)("hlo")
    except TypeError, ValueError, tf.errors.OpError:
        return None
    # If a shape depends on the examples, XLA makes `chosen` a constant, and would compile anew for each job.
    return traced if f"entry_computation_layout={{(s32[{rows}]" in code else None


def with_xla(function: Callable[..., object]) -> tf.types.experimental.PolymorphicFunction:
    """`function`, compiled as one piece."""
    return tf.function(function, jit_compile=True, autograph=False)


def repeat(times: tf.Tensor, body: Callable[..., Sequence[tf.Tensor] | None], *carried: tf.Tensor) -> list[tf.Tensor]:
    """`for n in range(times)`, in a form that XLA compiles once for all `times`."""

    def advance(n: tf.Tensor, *values: tf.Tensor) -> list[tf.Tensor]:
        return [n + 1, *(body(n, *values) or ())]

    return tf.while_loop(lambda n, *_: n < times, advance, [tf.constant(0), *carried], parallel_iterations=1)[1:]


def rounded_up(dividend: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
    """The quotient, in a graph."""
    divisor = tf.maximum(divisor, 1)
    return tf.truncatediv(dividend + divisor - 1, divisor)


def when(condition: tf.Tensor, action: Callable[[], None]) -> None:
    """`if condition`, in a graph."""
    tf.cond(condition, action, lambda: None)
