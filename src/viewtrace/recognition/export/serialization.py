"""Conversion between `Tensor` expressions and ONNX graphs."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper
from onnx.checker import MAXIMUM_PROTOBUF

from viewtrace.recognition.export.tensor import Tensor, create_constant
from viewtrace.runtime.errors import InputError

_OPSET_VERSION = 17
_NODE_BYTE_COUNT = 100  # an upper bound on the mean size of a serialised node


def create_input(name: str, shape: list[int | str]) -> Tensor:
    return Tensor("Input", info=helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))


def inline_graph(graph: GraphProto, **inputs: Tensor) -> list[Tensor]:
    """The outputs of `graph`, whose nodes have one output each, as expressions of `inputs`."""
    values: dict[str, Any] = {"": None, **inputs}
    values |= {each.name: create_constant(numpy_helper.to_array(each)) for each in graph.initializer}
    for node in graph.node:
        attributes: dict[str, Any] = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        values[node.output[0]] = Tensor(node.op_type, *(values[name] for name in node.input), **attributes)
    return [values[each.name] for each in graph.output]


def create_model(outputs: Mapping[str, tuple[Tensor, list[int]]]) -> ModelProto:
    """A model with the float32 `outputs`, given as name: (tensor, shape). Equal constants are stored once."""
    names: dict[Tensor | None, str] = {None: ""}
    constants: dict[tuple, tuple[str, np.ndarray]] = {}
    nodes, inputs = [], []
    output_names = {tensor: name for name, (tensor, _) in outputs.items()}
    for index, tensor in enumerate(_list_dependencies(output_names)):
        name = output_names.get(tensor, f"t{index}")
        if tensor.operator == "Input":
            inputs.append(tensor.attributes["info"])
            name = inputs[-1].name
        elif tensor.operator == "Constant":
            array = tensor.attributes["value"]
            key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
            name = constants.setdefault(key, (name, array))[0]
        else:
            node_inputs = [names[each] for each in tensor.inputs]
            node_outputs = [*(f"{name}_{unused}" for unused in range(tensor.output_index)), name]
            nodes.append(helper.make_node(tensor.operator, node_inputs, node_outputs, **tensor.attributes))
        names[tensor] = name

    byte_count = sum(array.nbytes for _, array in constants.values()) + _NODE_BYTE_COUNT * len(nodes)
    if byte_count > MAXIMUM_PROTOBUF:
        raise InputError(
            f"the ONNX file would have {byte_count:,} bytes, and the protobuf limit is {MAXIMUM_PROTOBUF:,}. "
            "Export a model with fewer objects or views."
        )
    graph = helper.make_graph(
        nodes,
        "viewtrace",
        inputs,
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, (_, shape) in outputs.items()
        ],
        [numpy_helper.from_array(array, name) for name, array in constants.values()],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", _OPSET_VERSION)])


def _list_dependencies(outputs: Iterable[Tensor]) -> list[Tensor]:
    """`outputs` and all that they depend on, in topological order."""
    visited, stack = set(), list(outputs)
    while stack:
        if (tensor := stack.pop()) not in visited:
            visited.add(tensor)
            stack += filter(None, tensor.inputs)
    return sorted(visited, key=lambda tensor: tensor.sequence_number)
