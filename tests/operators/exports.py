"""Small models of the kinds that people publish, spelled as their exporters spell them."""

from collections.abc import Callable

import numpy as np
from builder import Builder
from onnx import TensorProto


def dense(b: Builder, x: str, inputs: int, outputs: int) -> str:
    weights = b.constant(b.numbers.normal(0, inputs**-0.5, [inputs, outputs]), np.float32)
    return b.node("Add", b.node("MatMul", x, weights), b.weights(outputs))


def conv(b: Builder, x: str, shape: list[int], **attributes: int | list[int]) -> str:
    return b.node("Conv", x, b.weights(*shape), b.weights(shape[0]), **attributes)


def silu(b: Builder, x: str) -> str:
    return b.node("Mul", x, b.node("Sigmoid", x))


def layer_norm(b: Builder, x: str, width: int) -> str:
    if b.opset >= 17:
        return b.node("LayerNormalization", x, b.weights(width), b.weights(width))
    centred = b.node("Sub", x, b.node("ReduceMean", x, axes=[-1]))
    variance = b.node("ReduceMean", b.node("Pow", centred, b.scalar(2)), axes=[-1])
    standard = b.node("Div", centred, b.node("Sqrt", b.node("Add", variance, b.scalar(1e-5))))
    return b.node("Add", b.node("Mul", standard, b.weights(width)), b.weights(width))


def with_cache(b: Builder, x: str, shape: list[int], axis: int) -> str:
    """The cache of `shape` and then `x`. Its end is the next cache."""
    cache = b.recall(*shape)
    joined = b.node("Concat", cache, x, axis=axis)
    b.keep(cache, b.slice(joined, axis, -shape[axis]))
    return joined


def conformer(b: Builder) -> None:
    heads, size, frames, past, taps = (
        b.between(1, 4),
        b.pick(8, 12, 16),
        b.between(1, 4),
        b.size(),
        b.pick(3, 7),
    )
    width = heads * size
    x = b.floats([1, frames, width], live=True)
    hidden = silu(b, dense(b, layer_norm(b, x, width), width, 2 * width))
    x = b.node("Add", x, b.node("Mul", dense(b, hidden, 2 * width, width), b.scalar(0.5)))

    packed = b.reshape(dense(b, layer_norm(b, x, width), width, 3 * width), 1, frames, 3, heads, size)
    packed = b.node("Transpose", packed, perm=[2, 0, 3, 1, 4])
    query, key, value = (b.node("Gather", packed, b.ints(k)) for k in range(3))
    keys, values = (with_cache(b, new, [1, heads, past, size], 2) for new in (key, value))
    scores = b.node("MatMul", query, b.node("Transpose", keys, perm=[0, 1, 3, 2]))
    seen = b.recall(1, dtype=np.int64)
    b.keep(seen, b.node("Add", seen, b.ints(frames)))
    unfilled = b.node("Less", b.ints(np.arange(past + frames)), b.node("Sub", b.ints(past), seen))
    scores = b.node("Where", unfilled, b.scalar(-np.inf), b.node("Div", scores, b.scalar(size**0.5)))
    mixed = b.node(
        "Transpose", b.node("MatMul", b.node("Softmax", scores, axis=3), values), perm=[0, 2, 1, 3]
    )
    x = b.node("Add", x, dense(b, b.reshape(mixed, 1, -1, width), width, width))

    y = conv(b, b.node("Transpose", layer_norm(b, x, width), perm=[0, 2, 1]), [2 * width, width, 1])
    gated = b.node("Mul", b.slice(y, 1, 0, width), b.node("Sigmoid", b.slice(y, 1, width)))
    y = silu(b, conv(b, with_cache(b, gated, [1, width, taps - 1], 2), [width, 1, taps], group=width))
    b.output(b.node("Add", x, b.node("Transpose", conv(b, y, [width, width, 1]), perm=[0, 2, 1])))


def ring_buffer_attention(b: Builder) -> None:
    slots, width = b.between(2, 20), b.size()
    x, ring, head = b.floats([1, width], live=True), b.recall(slots, width), b.recall(1, 1, dtype=np.int64)
    written = b.node("ScatterND", ring, head, dense(b, x, width, width))
    b.keep(ring, written)
    b.keep(head, b.node("Mod", b.node("Add", head, b.ints(1)), b.ints(slots)))
    b.output(b.node("MatMul", b.node("Softmax", b.node("Gemm", x, written, transB=1), axis=1), written))


def temporal_convolutions(b: Builder) -> None:
    width, frames = b.size(), b.between(1, 5)
    x = b.floats([1, width, frames], live=True)
    for dilation in (1, 2, 4, 8):
        groups = b.pick(1, width)
        window = with_cache(b, x, [1, width, 2 * dilation], 2)
        y = conv(b, window, [width, width // groups, 3], dilations=[dilation], group=groups)
        x = b.node("Add", x, conv(b, b.node("PRelu", y, b.weights(width, 1)), [width, width, 1]))
    b.output(x)


def u_net(b: Builder) -> None:
    width, same = b.pick(4, 8, 17), [1, 1, 1, 1]
    x = b.floats([1, 3, 4 * b.between(1, 5), 4 * b.between(1, 5)], live=True)
    top = b.node("Relu", conv(b, x, [width, 3, 3, 3], pads=same))
    middle = b.node("LeakyRelu", conv(b, top, [width, width, 3, 3], pads=same, strides=[2, 2]))
    bottom = b.node("MaxPool", middle, kernel_shape=[2, 2], strides=[2, 2])
    up = b.node("Resize", bottom, b.scalar([]), b.scalar([1, 1, 2, 2]), mode=b.pick("nearest", "linear"))
    y = b.node("Relu", conv(b, b.node("Concat", up, middle, axis=1), [width, 2 * width, 3, 3], pads=same))
    y = b.node("ConvTranspose", y, b.weights(width, width, 4, 4), strides=[2, 2], pads=same)
    b.output(b.node("Sigmoid", conv(b, b.node("Concat", y, top, axis=1), [2, 2 * width, 1, 1])))


def mobile_net(b: Builder) -> None:
    width, side = b.pick(8, 12, 16), b.between(6, 17)
    x = b.node("Transpose", b.floats([1, side, side, 3], live=True), perm=[0, 3, 1, 2])
    x = conv(b, x, [width, 3, 3, 3], strides=[2, 2], pads=[0, 0, 1, 1])
    moments = [b.weights(width) for _ in range(3)] + [b.floats([width], 0.5, 2, live=False)]
    x = b.node("BatchNormalization", x, *moments)
    y = b.node("Clip", conv(b, x, [3 * width, width, 1, 1]), b.scalar(0), b.scalar(6))
    y = conv(b, y, [3 * width, 1, 5, 5], group=3 * width, pads=[2] * 4)
    y = b.node("Mul", y, b.node("HardSigmoid", y, alpha=1 / 6))
    squeezed = b.node("Relu", conv(b, b.node("GlobalAveragePool", y), [4, 3 * width, 1, 1]))
    y = b.node("Mul", y, b.node("HardSigmoid", conv(b, squeezed, [3 * width, 4, 1, 1])))
    pooled = b.node("GlobalAveragePool", b.node("Add", x, conv(b, y, [width, 3 * width, 1, 1])))
    b.output(b.node("Gemm", b.node("Flatten", pooled), b.weights(10, width), b.weights(10), transB=1))


def pytorch_lstm(b: Builder) -> None:
    units, frames = b.size(), b.between(1, 4)
    x = b.node("Transpose", b.floats([1, frames, units], live=True), perm=[1, 0, 2])
    states, lasts = (b.recall(2, 1, units), b.recall(2, 1, units)), []
    for layer in range(2):
        weights = [b.floats([1, 4 * units, units], -0.3, 0.3, live=False) for _ in range(2)]
        firsts = [b.slice(state, 0, layer, layer + 1) for state in states]
        y, *last = b.nodes("LSTM", 3, x, *weights, b.weights(1, 8 * units), "", *firsts, hidden_size=units)
        x = b.with_axes("Squeeze", 13, y, [1])
        lasts.append(last)
    for state, parts in zip(states, zip(*lasts, strict=True), strict=True):
        b.keep(state, b.node("Concat", *parts, axis=0))
    b.output(dense(b, b.node("Gather", x, b.ints(-1)), units, 3))


def keras_gru(b: Builder) -> None:
    """As a `while` loop with a counter of its own."""
    units, frames = b.size(), b.between(1, 4)
    rows, state = b.floats([frames, 1, 5], live=True), b.recall(1, units)
    kinds: tuple[tuple[int, list[int]], ...] = (
        (TensorProto.INT64, []),
        (TensorProto.BOOL, []),
        (TensorProto.INT32, []),
        (TensorProto.FLOAT, [1, units]),
    )
    body, (_, _, time, hidden) = b.inner(*kinds)
    given = dense(body, body.node("Gather", rows, time), 5, 3 * units)
    back = dense(body, hidden, units, 3 * units)
    ins, backs = ([body.slice(x, 1, k * units, (k + 1) * units) for k in range(3)] for x in (given, back))
    update, reset = (body.node("Sigmoid", body.node("Add", ins[k], backs[k])) for k in range(2))
    candidate = body.node("Tanh", body.node("Add", ins[2], body.node("Mul", reset, backs[2])))
    rest = body.node("Mul", body.node("Sub", body.scalar(1), update), candidate)
    new = body.node("Add", body.node("Mul", update, hidden), rest)
    later = body.node("Add", time, body.constant(1, np.int32))
    body.output(
        body.node("Less", later, body.constant(frames, np.int32)), later, new, body.node("Identity", new)
    )
    start = b.ints(2**31 - 1), b.constant(True), b.constant(0, np.int32), state
    _, last, steps = b.nodes("Loop", 3, *start, body=body.graph)
    b.keep(state, last)
    b.output(steps)


def quantized_convolutions(b: Builder) -> None:
    """Every scale is a power of two, so that no rounding depends on the order of a sum."""

    def rounded(x: str) -> str:
        parameters = b.scalar(1 / 32), b.constant(128, np.uint8)
        return b.node("DequantizeLinear", b.node("QuantizeLinear", x, *parameters), *parameters)

    x, inputs = rounded(b.floats([1, 3, 6, 7], live=True)), 3
    for outputs in (b.size(), b.size()):
        steps = b.integers([outputs, inputs, 3, 3], -127, 127, np.int8, False)
        scales = b.scalar(2.0 ** b.numbers.integers(-10, -8, outputs))
        weights = b.node("DequantizeLinear", steps, scales, axis=0)
        bias = b.node("DequantizeLinear", b.integers([outputs], -999, 999, np.int32, False), b.scalar(2**-14))
        x, inputs = rounded(b.node("Relu", b.node("Conv", x, weights, bias))), outputs
    b.output(x)


def half_precision_weights(b: Builder) -> None:
    width = b.size()
    weights = b.node(
        "Cast", b.constant(b.numbers.normal(0, 0.3, [width, 7]), np.float16), to=TensorProto.FLOAT
    )
    b.output(b.node("MatMul", b.floats([2, width], live=True), weights))


def random_graph(b: Builder) -> None:
    """A chain of movements and arithmetic, with forks, for the passes to get wrong."""
    shape = b.shape(2)
    made = [(b.floats(shape, live=True), shape)]
    for _ in range(25):
        x, shape = b.pick(*made[-3:])
        axis, order = b.random.randrange(len(shape)), b.random.sample(range(len(shape)), len(shape))
        twin, shape = b.pick(*(name for name, other in made if other == shape)), list(shape)
        match b.between(0, 10):
            case 0:
                x, shape = b.node("Transpose", x, perm=order), [shape[k] for k in order]
            case 1:
                shape = [shape[k] for k in order]
                x = b.reshape(x, *shape)
            case 2 if shape[axis] > 1:
                x, shape[axis] = b.slice(x, axis, 1), shape[axis] - 1
            case 3 if np.prod(shape) < 2000:
                x, shape[axis] = b.node("Concat", x, twin, axis=axis), 2 * shape[axis]
            case 4 if np.prod(shape[:-1]) < 200:
                outputs = b.size()
                x, shape[-1] = dense(b, x, shape[-1], outputs), outputs
            case 5:
                x = b.node("Tanh", b.node(b.pick("Add", "Sub", "Mul", "Max"), x, twin))
            case 6:
                x = b.node(b.pick("Add", "Mul", "Min"), x, b.floats(b.partner(shape), -1, 1, live=False))
            case 7:
                x = b.node("Sub", x, b.with_axes(b.pick("ReduceMean", "ReduceMax"), 18, x, [axis]))
            case 8 if np.prod(shape) < 2000:
                kept = [*shape[:axis], 2, *shape[axis + 1 :]]
                x, shape[axis] = with_cache(b, x, kept, axis), shape[axis] + 2
            case 9 if len(shape) > 2:
                spatial = len(shape) - 2
                x = conv(b, x, [shape[1], 1, *[3] * spatial], group=shape[1], pads=[1] * 2 * spatial)
            case _:
                x = b.pick(b.node("Relu", x), silu(b, x), b.node("Softmax", x, axis=axis))
        made.append((x, shape))
    b.output(made[-1][0], made[b.between(1, 24)][0])


EXPORTS: list[Callable[[Builder], None]] = [
    conformer,
    ring_buffer_attention,
    temporal_convolutions,
    u_net,
    mobile_net,
    pytorch_lstm,
    keras_gru,
    quantized_convolutions,
    half_precision_weights,
]
