"""Evaluates the model's ONNX graph with JAX, so that the graph that is trained is the one exported.

It covers the operators that model.py uses, in the form in which model.py uses them.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import onnx
from onnx import numpy_helper

# An array of NumPy or of JAX, or one of JAX's tracers.
Tensor = Any
Tensors = dict[str, Tensor]


def gru(x: Tensor, w: Tensor, r: Tensor, bias: Tensor, hidden: Tensor) -> Tensor:
    """One step, for one sequence, with linear_before_reset."""
    x_bias, h_bias = jnp.split(bias[0], 2)
    x_update, x_reset, x_new = jnp.split(w[0] @ x[0, 0] + x_bias, 3)
    h_update, h_reset, h_new = jnp.split(r[0] @ hidden[0, 0] + h_bias, 3)
    update = jax.nn.sigmoid(x_update + h_update)
    new = jnp.tanh(x_new + jax.nn.sigmoid(x_reset + h_reset) * h_new)
    return (new + update * (hidden - new))[None]


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": jnp.add,
    "Cast": lambda x: x.astype(jnp.float32),
    "Concat": lambda *parts: jnp.concatenate(parts),
    "Div": jnp.divide,
    "GRU": gru,
    "Greater": jnp.greater,
    "Identity": lambda x: x,
    "Less": jnp.less,
    "Log": jnp.log,
    "MatMul": jnp.matmul,
    "Max": jnp.maximum,
    "Min": jnp.minimum,
    "Mul": jnp.multiply,
    "Reshape": lambda x, shape: jnp.reshape(x, tuple(shape)),
    "Sigmoid": jax.nn.sigmoid,
    "Slice": lambda x, starts, ends: x[starts[0] : ends[0]],
    "Sqrt": jnp.sqrt,
    "Sub": jnp.subtract,
    "Where": jnp.where,
}


def run(graph: onnx.GraphProto, feeds: Tensors) -> Tensors:
    """Returns the graph's outputs. A feed named after an initializer takes its place."""
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer} | feeds
    for node in graph.node:
        values[node.output[0]] = OPERATORS[node.op_type](*(values[name] for name in node.input if name))
    return {port.name: values[port.name] for port in graph.output}
