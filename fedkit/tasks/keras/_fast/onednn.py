"""Give a graph's convolutions and BatchNorm to oneDNN, which is about twice as fast as TensorFlow's usual kernels.

TensorFlow makes this swap itself on some processors, but only by a setting for the whole process.
"""

import platform
from collections.abc import Iterable, Iterator
from functools import cache

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.python.framework.kernels import get_registered_kernels_for_op
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

_CONVOLUTIONS = {
    *("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"),
    *("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
    *("DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter"),
}
_NORMALIZATIONS = {"FusedBatchNormV3", "FusedBatchNormGradV3"}


def with_onednn(graph: tf.Graph) -> tf.Graph:
    """The same with its functions rewritten, but for those that XLA compiles."""
    definition = graph.as_graph_def()
    functions = {function.signature.name: function for function in definition.library.function}
    compiled = [name for name, function in functions.items() if _is_for_xla(function)]
    for name in compiled:  # The list grows meanwhile.
        compiled += (set(_callees(functions[name].node_def)) & functions.keys()).difference(compiled)
    nodes = [node for name in functions.keys() - compiled for node in functions[name].node_def if _suits(node)]
    if not nodes:
        return graph
    for node in nodes:
        node.op = f"_MklNative{node.op}"
        node.attr["_kernel"].s = b"MklNameChangeOp"
    with tf.Graph().as_default() as rewritten:
        tf.import_graph_def(definition, name="")
    return rewritten


def is_used_everywhere() -> bool:
    """Whether TensorFlow makes the swap itself in this process."""
    return IsMklEnabled()


def _is_for_xla(function: FunctionDef) -> bool:
    return "_XlaMustCompile" in function.attr and function.attr["_XlaMustCompile"].b


def _callees(nodes: Iterable[tf.compat.v1.NodeDef]) -> Iterator[str]:
    for node in nodes:
        yield node.op
        yield from (callee.name for value in node.attr.values() for callee in (value.func, *value.list.func))


def _suits(node: tf.compat.v1.NodeDef) -> bool:
    if node.op in _NORMALIZATIONS:
        is_plain = node.attr["is_training"].b and node.attr["data_format"].s == b"NHWC"
    else:
        is_plain = node.op in _CONVOLUTIONS and node.attr["padding"].s != b"EXPLICIT"
    return is_plain and node.attr["T"].type == tf.float32.as_datatype_enum and _has_kernel(node.op)


@cache
def _has_kernel(operation: str) -> bool:
    """Arm's builds have kernels of these names too, which are made for inference."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and bool(get_registered_kernels_for_op(f"_MklNative{operation}").kernel)
