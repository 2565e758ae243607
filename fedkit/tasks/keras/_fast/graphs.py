"""What can be read from a traced function."""

from collections.abc import Iterator, Sequence
from hashlib import sha256

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.auto_control_deps_utils import get_read_only_resource_input_indices_graph

from fedkit._fingerprint import digest

type Traced = tf.types.experimental.ConcreteFunction

# These follow `tf.random.set_seed`, the process's count of Python callbacks, and its thread settings.
_INCIDENTAL = {"seed", "seed2", "token", "config_proto", "executor_type"}


def operations(traced: Traced) -> set[str]:
    """The kinds of operation in it."""
    return {node.op for nodes in _bodies(traced) for node in nodes}


def variables_of(traced: Traced) -> list[tf.Variable]:
    """In the order of their first use. `traced.variables` has another order in each process."""
    variables = {id(variable.handle): variable for variable in traced.variables}
    return [variables[id(tensor)] for tensor in traced.captured_inputs if id(tensor) in variables]


def written_by(traced: Traced) -> list[tf.Variable]:
    """The variables that it may change, however rarely."""
    given = len(traced.graph.inputs) - len(traced.captured_inputs)
    read_only = {
        id(traced.captured_inputs[i - given]) for i in get_read_only_resource_input_indices_graph(traced.graph)
    }
    return [variable for variable in variables_of(traced) if id(variable.handle) not in read_only]


def graph_digest(traced: Traced) -> str:
    """Follows operations, constants and wiring, and ignores names."""
    found = list[bytes]()
    for nodes in _bodies(traced):
        hashes: dict[str, bytes] = {}
        for node in nodes:
            sources = [hashes.get(source.split(":")[0]) for source in node.input if not source.startswith("^")]
            settings = [
                value.SerializeToString(deterministic=True)
                for name, value in sorted(node.attr.items())
                if not (
                    name.startswith("_") or name in _INCIDENTAL or value.HasField("func") or value.tensor.string_val
                )
            ]
            position = len(hashes) if node.op == "Placeholder" else None
            hashes[node.name] = sha256(repr((node.op, position, sources, settings)).encode()).digest()
        found += hashes.values()
    constants = [tensor.numpy() for tensor in traced.captured_inputs if tensor.dtype != tf.resource]
    return digest(np.array(sorted(found)), *map(np.asarray, constants))


def _bodies(traced: Traced) -> Iterator[Sequence[tf.compat.v1.NodeDef]]:
    graph = traced.graph.as_graph_def()
    yield graph.node
    yield from (function.node_def for function in graph.library.function)
