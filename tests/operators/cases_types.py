"""Integers of every width over their whole range, booleans and half floats, as ports and as constants."""

from typing import Any

import numpy as np
from builder import Builder, Shape, case, resized
from onnx import TensorProto, helper

PORTS = np.uint8, np.int8, np.int32, np.int64
WIDTHS = (*PORTS, np.int64, np.int16, np.uint16, np.uint32)


def code(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def anything(b: Builder, shape: Shape, dtype: Any, live: bool | None = None) -> str:
    """From the type's whole range, or small, which the compiler may hold in another way."""
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if b.chance(0.8) else (max(limits.min, -3), 3)
    return b.integers(shape, low, high, dtype, live)


def divisor(b: Builder, shape: Shape, dtype: Any) -> str:
    high = b.pick(9, min(np.iinfo(dtype).max, 10**12))
    is_negative = np.iinfo(dtype).min < 0 and b.chance()
    return b.integers(shape, *((-high, -2) if is_negative else (1, high)), dtype)


@case(since=14)
def wide_arithmetic(b: Builder) -> list[str]:
    shape, dtype = b.shape(), b.pick(*WIDTHS)
    x, y = anything(b, shape, dtype), anything(b, b.partner(shape), dtype)
    by = divisor(b, b.partner(shape), dtype)
    results = [b.node(name, x, y) for name in ("Add", "Sub", "Mul")]
    results += [b.node("Div", x, by), b.node("Mod", x, by), b.node("Abs", x), b.node("Sign", x)]
    return results + ([b.node("Neg", x)] if np.iinfo(dtype).min < 0 else [])


@case(since=16)
def wide_comparisons(b: Builder) -> list[str]:
    shape, dtype = b.shape(), b.pick(np.int32, np.int64)
    x = anything(b, shape, dtype)
    near = b.node("Add", x, b.integers(b.partner(shape), -1, 1, dtype))
    names = "Less", "LessOrEqual", "Equal", "Greater", "GreaterOrEqual"
    picked = b.node("Where", b.booleans(b.partner(shape)), x, anything(b, b.partner(shape), dtype))
    return [picked, *(b.node(name, x, near) for name in names)]


@case(since=14, until=17, by_reference=True)
def wide_extremes(b: Builder) -> list[str]:
    shape, dtype = b.shape(), b.pick(*PORTS)
    x, y = anything(b, shape, dtype), anything(b, b.partner(shape), dtype)
    axis, top = b.axis(len(shape)), np.iinfo(dtype).max
    bounds = b.constant(top // 7, dtype), b.integers([], top // 3, top // 2, dtype)
    results = [b.node("Min", x, y), b.node("Max", y, x), b.node("Clip", x, *bounds)]
    results += [b.node(name, x, axes=b.axes(len(shape))) for name in ("ReduceMax", "ReduceMin")]
    return results + [b.node(name, x, axis=axis, **b.some(keepdims=0)) for name in ("ArgMax", "ArgMin")]


@case(since=14, until=17, by_reference=True)
def wide_totals(b: Builder) -> list[str]:
    shape, dtype = b.shape(), b.pick(np.int32, np.int64)
    x, axes = anything(b, shape, dtype), b.axes(len(shape))
    cubed = b.node("Pow", b.integers(shape, -1200, 1200, dtype), b.integers([], 0, 3, dtype))
    return [
        b.with_axes("ReduceSum", 13, x, axes),
        b.node("ReduceProd", x, axes=axes),
        b.node("Cast", b.node("CumSum", x, b.ints(axes[0])), to=code(dtype)),
        b.node("Mod", x, divisor(b, [], dtype), fmod=1),
        cubed,
    ]


@case(since=13)
def integer_means_and_ranks(b: Builder) -> list[str]:
    shape = b.shape()
    x = b.integers(shape, -(2**40), 2**40)
    top = b.nodes("TopK", 2, x, b.ints([b.between(1, min(shape[-1], 4))]), **b.some(largest=0))
    return [b.with_axes("ReduceMean", 18, x, b.axes(len(shape))), *top]


@case(since=13)
def wide_casts(b: Builder) -> list[str]:
    shape = b.shape()
    x = anything(b, shape, b.pick(*WIDTHS))
    results = [b.node("Cast", x, to=code(to)) for to in (*WIDTHS, np.bool_, np.float32)]
    large = b.node("Cast", b.floats(shape, -1e18, 1e18), to=TensorProto.INT64)
    return [*results, large, b.node("Cast", b.floats(shape, 0, 255.9), to=code(b.pick(np.uint8, np.int16)))]


@case(since=14)
def wide_movement(b: Builder) -> list[str]:
    shape, dtype = b.shape(2), b.pick(*PORTS)
    x, axis = anything(b, shape, dtype), b.axis(len(shape))
    joined = b.node("Concat", x, anything(b, resized(shape, axis, 2), dtype), x, axis=axis)
    index = b.integers([3], -shape[axis], shape[axis] - 1)
    pads = b.ints([b.between(0, 2) for _ in shape * 2])
    one = resized(shape, axis, 1)
    places, updates = b.integers(one, 0, shape[axis] - 1), anything(b, one, dtype)
    results = [
        b.node("Flatten", b.node("Transpose", b.slice(joined, axis, 1))),
        b.node("Gather", joined, index, axis=axis),
        b.node("GatherElements", x, places, axis=axis),
        b.node("ScatterElements", x, places, updates, axis=axis),
        b.node("Pad", x, pads, anything(b, [], dtype)),
        b.node("Tile", x, b.ints([b.between(1, 2) for _ in shape])),
    ]
    return results + ([b.node("Trilu", x)] if dtype is np.int64 else [])


@case(since=13)
def counters(b: Builder) -> list[str]:
    """Past 2^24 in the first tick and 2^53 in the second, with a window that slides by the count."""
    count, low = b.recall(1, dtype=np.int64), b.recall(3, dtype=b.pick(np.uint8, np.int8, np.int32))
    following = b.node("Add", count, b.ints(2**52 + b.between(1, 99)))
    b.keep(count, following)
    b.keep(low, b.node("Cast", b.node("Mul", following, b.ints([1, 3, 7])), to=code(b.state[low][1].dtype)))
    start = b.node("Mod", following, b.ints(5))
    window = b.node("Slice", b.data([9]), start, b.node("Add", start, b.ints(4)))
    return [following, b.node("Identity", low), window]


@case(since=13)
def pictures(b: Builder) -> list[str]:
    """Bytes in and bytes out, as a camera gives them."""
    frame = b.integers([1, b.size(), b.size(), 3], 0, 255, np.uint8, live=True)
    planes = b.node("Cast", b.node("Transpose", frame, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    darker = b.node("Cast", b.node("Mul", planes, b.scalar(0.75)), to=TensorProto.UINT8)
    return [b.node("Conv", planes, b.weights(4, 3, 3, 3), pads=[1] * 4), darker]


@case(since=13)
def half_floats(b: Builder) -> list[str]:
    shape = b.shape()
    x = b.tensor(lambda: b.numbers.uniform(-2, 2, shape).astype(np.float16), live=True)
    previous = b.recall(*shape, dtype=np.float16)
    b.keep(previous, x)
    wide = [b.node("Cast", half, to=TensorProto.FLOAT) for half in (x, b.node("Identity", previous))]
    return [b.node("Mul", *wide), b.node("Concat", x, previous, axis=0)]
