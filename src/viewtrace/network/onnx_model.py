"""A network in the ONNX format."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from viewtrace.network.graph import (
    AveragePool,
    Concatenation,
    Convolution,
    Gate,
    Node,
    Upsampling,
    sort_nodes,
)


def create_onnx_model(inputs: Mapping[str, Node], outputs: Mapping[str, Node]) -> ModelProto:
    """Each input and output is float32 (1, channels, height, width)."""
    operators: list[NodeProto] = []
    constants: list[TensorProto] = []
    names = {node: name for name, node in inputs.items()}

    def add_constant(value: Any) -> str:
        constants.append(numpy_helper.from_array(np.array(value, np.float32), f"constant{len(constants)}"))
        return constants[-1].name

    def add_operator(kind: str, *operands: Any, **attributes: Any) -> str:
        operands = tuple(each if isinstance(each, str) else add_constant(each) for each in operands)
        operators.append(helper.make_node(kind, operands, [f"node{len(operators)}"], **attributes))
        return operators[-1].output[0]

    for node in sort_nodes(outputs.values(), inputs.values()):
        source, *others = (names[each] for each in node.sources)
        match node:
            case Convolution():
                size = node.weight.shape[-1]
                name = add_operator(
                    "Conv",
                    source,
                    node.weight,
                    node.bias,
                    kernel_shape=[size] * 2,
                    strides=[node.stride] * 2,
                    dilations=[node.dilation] * 2,
                    pads=[size // 2 * node.dilation] * 4,
                    group=node.channel_count if node.is_depthwise else 1,
                )
                limits = (0, 1) if node.activation == "Clip" else ()
                name = add_operator(node.activation, name, *limits) if node.activation else name
                name = add_operator("Add", *others, name) if others else name
            case AveragePool(size=None):
                name = add_operator("GlobalAveragePool", source)
            case AveragePool():
                name = add_operator(
                    "AveragePool", source, kernel_shape=[node.size] * 2, strides=[node.size] * 2
                )
            case Upsampling():
                name = add_operator("Resize", source, "", [1, 1, 2, 2], mode="linear")
            case Concatenation():
                name = add_operator("Concat", source, *others, axis=1)
            case Gate():
                name = add_operator("Mul", source, *others)
        names[node] = name
    operators += [helper.make_node("Identity", [names[node]], [name]) for name, node in outputs.items()]
    graph = helper.make_graph(
        operators,
        "network",
        [
            helper.make_tensor_value_info(
                name, TensorProto.FLOAT, [1, node.channel_count, f"{name}_height", f"{name}_width"]
            )
            for name, node in inputs.items()
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        constants,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
