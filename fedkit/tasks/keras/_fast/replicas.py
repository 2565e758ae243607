"""Run one traced function on many threads, each with its own variables and one core.

Training many small models at once is fastest when each stays on one thread. TensorFlow's public
setting for that covers the whole process, and would slow the user's own `model.fit`. A session has a
setting of its own, and variables of its own.
"""

import threading
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

from fedkit._runtime import heap, machine
from fedkit.jobs import Vector
from fedkit.tasks.keras._fast.graphs import Traced
from fedkit.tasks.keras._fast.onednn import with_onednn
from fedkit.tasks.keras._fast.tracing import EXECUTOR, graph_of
from fedkit.tasks.keras._fast.twin import Twin

type Program = Callable[..., list[Vector]]

# Each session compiles for itself, which for a convolutional model takes about so much memory for a moment.
_BYTES_TO_COMPILE = 400 * 10**6


def program(function: Callable[..., Sequence[tf.Tensor]], specs: Sequence[tf.TensorSpec], twin: Twin) -> Program:
    """`function` from arrays to a list of arrays. It must set every variable that it changes."""
    with twin.at_work():
        traced = graph_of(function, specs)
        handles = {id(variable.handle) for variable in traced.variables}
        # A lookup table, such as TextVectorization's, cannot be copied into a session.
        if all(tensor.dtype != tf.resource or id(tensor) in handles for tensor in traced.captured_inputs):
            return Replicas(traced, specs)

    def in_place(*arrays: Vector) -> list[Vector]:
        with twin.at_work():
            tensors = [tf.constant(array, spec.dtype) for array, spec in zip(arrays, specs, strict=True)]
            return [result.numpy() for result in traced(*tensors)]

    return in_place


class Replicas:
    """Sessions that run the same graph. A caller takes an idle one, or makes one if all are busy."""

    def __init__(self, traced: Traced, specs: Sequence[tf.TensorSpec]) -> None:
        variables = {id(variable.handle): variable for variable in traced.variables}
        captured = [variables.get(id(tensor), tensor).numpy() for tensor in traced.captured_inputs]
        self._first_values, self._initializers, stand_ins = {}, [], []
        with tf.Graph().as_default() as graph, tf.experimental.function_executor_type(EXECUTOR):
            for tensor, value in zip(traced.captured_inputs, captured, strict=True):
                if id(tensor) in variables:
                    first = tf.compat.v1.placeholder(variables[id(tensor)].dtype, np.shape(value))
                    self._first_values[first.name] = value
                    # A tf.Variable would take several times as long to make.
                    own = tf.raw_ops.VarHandleOp(dtype=first.dtype, shape=first.shape, shared_name=first.op.name)
                    self._initializers.append(tf.raw_ops.AssignVariableOp(resource=own, value=first).name)
                    stand_ins.append(own)
                else:
                    stand_ins.append(tf.constant(value))
            traced.set_external_captures(stand_ins)
            inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in specs]
            # A callable may not fetch one tensor twice.
            outputs = [tf.identity(output) for output in traced(*inputs)]
        self._options = config_pb2.CallableOptions(feed=[t.name for t in inputs], fetch=[t.name for t in outputs])
        self._graph = with_onednn(graph)
        self._dtypes = [spec.dtype.as_numpy_dtype for spec in specs]
        self._idle: list[Program] = []
        self._room_to_compile = threading.Semaphore(max(1, machine.free_memory() // _BYTES_TO_COMPILE))

    def __call__(self, *arrays: Vector) -> list[Vector]:
        try:
            replica = self._idle.pop()
        except IndexError:
            with self._room_to_compile:
                results = self._run(self._new_replica(), arrays)
                heap.release_freed()
            return results
        return self._run(replica, arrays)

    def _run(self, replica: Program, arrays: Sequence[Vector]) -> list[Vector]:
        try:
            return replica(*map(np.asarray, arrays, self._dtypes, strict=False))
        finally:
            self._idle.append(replica)

    def _new_replica(self) -> Program:
        config = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=1,
            inter_op_parallelism_threads=-1,  # Run on the caller's thread.
            device_count={"GPU": 0},
        )
        config.experimental.executor_type = EXECUTOR
        # Optimising the graph would delay each replica's first job, and gains little.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        session = tf.compat.v1.Session(graph=self._graph, config=config)
        session.run(self._initializers, self._first_values)
        # The public `make_callable` parses its arguments anew at each call, which takes longer than a small job.
        return session._make_callable_from_options(self._options)
