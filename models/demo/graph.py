"""Writes an ONNX graph as ordinary arithmetic.

Every node is named `section/operator`, so that a listing of the model reads like its source.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8


@dataclass(frozen=True)
class Value:
    """A tensor of a graph. Arithmetic on it appends nodes."""

    graph: Graph
    name: str

    def __add__(self, other: Value | ArrayLike) -> Value:
        return self.graph.node("Add", self, other)

    def __sub__(self, other: Value | ArrayLike) -> Value:
        return self.graph.node("Sub", self, other)

    def __mul__(self, other: Value | ArrayLike) -> Value:
        return self.graph.node("Mul", self, other)

    def __truediv__(self, other: Value | ArrayLike) -> Value:
        return self.graph.node("Div", self, other)

    def __matmul__(self, other: Value | ArrayLike) -> Value:
        return self.graph.node("MatMul", self, other)

    def __gt__(self, other: Value | ArrayLike) -> Value:
        return self.graph.node("Greater", self, other)

    def __lt__(self, other: Value | ArrayLike) -> Value:
        return self.graph.node("Less", self, other)

    def as_float(self) -> Value:
        """1 for true and 0 for false. A product with it fuses with its neighbours, as `Where` does not."""
        return self.graph.node("Cast", self, to=onnx.TensorProto.FLOAT)

    def __getitem__(self, index: int) -> Value:
        """One element of a vector, with shape [1]."""
        return self.graph.node("Slice", self, np.array([index]), np.array([index + 1]))

    def reshape(self, *shape: int) -> Value:
        return self.graph.node("Reshape", self, np.array(shape))

    def clip(self, low: float, high: float) -> Value:
        return self.graph.node("Min", self.graph.node("Max", self, low), high)

    def squared_norm(self) -> Value:
        """The sum of squares of a vector, with shape [1]."""
        return self.reshape(1, -1) @ self


class Graph:
    """The nodes, constants and ports of a model under construction."""

    def __init__(self) -> None:
        self.section = ""
        self._uses: Counter[str] = Counter()
        self._proto = onnx.GraphProto()

    def input(self, name: str, *shape: int) -> Value:
        self._proto.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, *shape: int) -> None:
        self._proto.node.append(helper.make_node("Identity", [value.name], [name], f"output/{name}"))
        self._proto.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))

    def constant(self, array: ArrayLike, name: str | None = None) -> Value:
        """Integers are stored as int64, and all else as float32."""
        data = np.asarray(array)
        name = name or self._fresh_name("constant")
        data = data.astype(np.int64 if data.dtype.kind == "i" else np.float32)
        self._proto.initializer.append(numpy_helper.from_array(data, name))
        return Value(self, name)

    def node(self, operator: str, *operands: Value | ArrayLike | None, **attributes: int) -> Value:
        """Appends a node with one result. `None` leaves out an optional operand."""
        inputs = [
            "" if x is None else (x if isinstance(x, Value) else self.constant(x)).name for x in operands
        ]
        name = self._fresh_name(operator.lower())
        node = helper.make_node(operator, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self._proto.node.append(node)
        return Value(self, name)

    def model(self, name: str, description: str) -> onnx.ModelProto:
        self._proto.name = name
        model = helper.make_model(
            self._proto,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="tickwell",
            doc_string=description,
        )
        onnx.checker.check_model(model, full_check=True)
        return model

    def _fresh_name(self, kind: str) -> str:
        stem = f"{self.section}/{kind}"
        self._uses[stem] += 1
        return stem if self._uses[stem] == 1 else f"{stem}_{self._uses[stem]}"
