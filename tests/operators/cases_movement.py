"""Operators that move or choose elements, sequences, and control flow."""

import math

import numpy as np
from builder import Builder, Shape, case, resized
from onnx import AttributeProto, TensorProto, helper

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def anything(b: Builder, shape: Shape) -> str:
    if b.chance(0.7):
        return b.data(shape)
    return b.booleans(shape) if b.chance(0.3) else b.integers(shape, -99, 99, b.pick(np.int32, np.int64))


def indices(b: Builder, shape: Shape, length: int) -> str:
    return b.integers(shape, -length if b.opset >= 11 else 0, length - 1, b.pick(np.int32, np.int64))


@case()
def reshape(b: Builder) -> str:
    shape = b.shape()
    target = b.random.sample(shape, len(shape))
    target[: b.between(0, len(shape))] = [-1]
    if len(target) > 1 and target[1:2] == shape[1:2]:
        target[1] = 0
    return b.reshape(anything(b, shape), *target)


@case()
def squeeze_and_flatten(b: Builder) -> list[str]:
    shape = b.shape()
    axes = b.axes(len(shape) + 2, 2)[:2]
    x = b.with_axes("Unsqueeze", 13, anything(b, shape), axes)
    flat = b.node("Flatten", x, **b.some(axis=b.pick(b.axis(len(shape) + 2), len(shape) + 2)))
    return [x, flat, b.with_axes("Squeeze", 13, x, axes[: b.between(0, 2)])]


@case()
def transpose(b: Builder) -> str:
    shape = b.shape(1, 5)
    return b.node(
        "Transpose", anything(b, shape), **b.some(perm=b.random.sample(range(len(shape)), len(shape)))
    )


@case()
def slices(b: Builder) -> str:
    """The slice may be empty, so it is joined to something that is not."""
    shape = b.shape()
    x, axes = b.data(shape), b.axes(len(shape))

    def bound(axis: int) -> int:
        return b.pick(b.between(-shape[axis] - 2, shape[axis] + 2), 0, -1, 2**63 - 1, -(2**63))

    if b.chance():
        axes = axes[:1]
    starts, ends = [bound(axis) for axis in axes], [bound(axis) for axis in axes]
    steps = [b.pick(1, 1, 2, 3, -1, -2, 100) for _ in axes]
    # Going backwards, ONNX Runtime takes the largest end for the smallest.
    ends = [min(end, 2**30) if step < 0 else end for end, step in zip(ends, steps, strict=True)]
    if b.opset < 10:
        y = b.node("Slice", x, starts=starts, ends=ends, axes=axes)
    else:
        y = b.node("Slice", x, *map(b.ints, (starts, ends, axes, steps)))
    sizes = b.node("Cast", b.node("Shape", y), to=FLOAT)
    return b.node("Concat", b.reshape(b.node("Relu", y), -1), sizes, axis=0)


@case(since=11)
def sliding_window(b: Builder) -> list[str]:
    """The place is live, and the length is not."""
    shape, length, step = b.shape(), b.between(1, 5), b.between(1, 2)
    axis = b.axis(len(shape))
    x, place = b.data(resized(shape, axis, 12)), b.integers([], *b.pick((0, 6), (-13, -7)), live=True)
    start, end = (b.node("Add", place, b.ints(added)) for added in (1, 1 + length))
    bounds = [b.with_axes("Unsqueeze", 13, bound, [0]) for bound in (start, end)]
    return [
        b.node("Slice", x, *bounds, b.ints([axis]), b.ints([step])),
        b.node("Range", start, end, b.ints(step)),
    ]


@case()
def concat_and_split(b: Builder) -> list[str]:
    shape = b.shape()
    axis, lengths = b.axis(len(shape)), [b.between(0, 4), b.size(), b.between(1, 3)]
    x = b.node("Concat", *(b.data(resized(shape, axis, length)) for length in lengths), axis=axis)
    parts = [1, sum(lengths) - 1]
    if b.opset >= 18 and b.chance():
        return b.nodes("Split", 2, x, axis=axis, num_outputs=2)
    if sum(lengths) % 2 == 0 and b.opset < 18 and b.chance():
        return b.nodes("Split", 2, x, axis=axis)
    if b.opset >= 13:
        return b.nodes("Split", 2, x, b.ints(parts), axis=axis)
    return b.nodes("Split", 2, x, axis=axis, split=parts)


@case()
def expand_and_tile(b: Builder) -> list[str]:
    shape = b.shape(1, 3)
    tiled = b.node("Tile", anything(b, shape), b.ints([b.between(1, 3) for _ in shape]))
    return [tiled, b.node("Expand", anything(b, b.partner(shape)), b.ints(b.partner(shape)))]


@case()
def pad(b: Builder) -> str:
    shape = b.shape()
    mode = b.pick("constant", "reflect", "edge", *(["wrap"] if b.opset >= 19 else []))
    axes = b.axes(len(shape)) if b.opset >= 18 else list(range(len(shape)))
    least = -1 if mode == "constant" else 0
    pads = [b.between(least * (shape[axis] > 2), min(shape[axis] - 1, 3)) for axis in axes * 2]
    if b.opset < 11:
        return b.node("Pad", b.data(shape), pads=pads, mode=mode, **b.some(value=1.5))
    more = [b.floats([]) if b.chance() else "", *([b.ints(axes)] if b.opset >= 18 else [])]
    return b.node("Pad", b.data(shape), b.ints(pads), *more, mode=mode)


@case(since=18)
def center_crop(b: Builder) -> str:
    shape = b.shape()
    axes = b.axes(len(shape))
    return b.node("CenterCropPad", b.data(shape), b.ints([b.between(1, 9) for _ in axes]), axes=axes)


@case()
def gather(b: Builder) -> str:
    shape = b.shape(1, 3)
    axis = b.axis(len(shape))
    return b.node("Gather", anything(b, shape), indices(b, b.shape(0, 2), shape[axis]), axis=axis)


@case(since=11)
def gather_elements(b: Builder) -> str:
    shape = b.shape()
    axis = b.axis(len(shape))
    wanted = resized([b.between(1, length) for length in shape], axis, b.size())
    return b.node("GatherElements", anything(b, shape), indices(b, wanted, shape[axis]), axis=axis)


@case(since=12)
def gather_nd(b: Builder) -> str:
    shape = b.shape()
    batch = b.between(0, len(shape) - 1)
    lengths = np.array(shape[batch : b.between(batch + 1, len(shape))])
    wanted = [*shape[:batch], *b.shape(0, 1), len(lengths)]
    tuples = b.tensor(lambda: b.numbers.integers(-lengths, lengths, wanted))
    return b.node("GatherND", anything(b, shape), tuples, batch_dims=batch)


def reduction(b: Builder) -> dict[str, str]:
    names = ["add", "mul"] * (b.opset >= 16) + ["min", "max"] * (b.opset >= 18)
    return b.some(reduction=b.pick(*names)) if names else {}


@case()
def scatter_elements(b: Builder) -> str:
    shape = b.shape(1, 3)
    axis = b.axis(len(shape))
    wanted = resized([b.pick(length, b.between(1, length)) for length in shape], axis, b.between(1, 5))
    inputs = b.data(shape), indices(b, wanted, shape[axis]), b.data(wanted)
    return b.node("Scatter" if b.opset < 11 else "ScatterElements", *inputs, axis=axis, **reduction(b))


@case(since=11)
def scatter_nd(b: Builder) -> str:
    shape, listed = b.shape(), [b.between(1, 3) for _ in range(b.between(0, 2))]
    lengths = np.array(shape[: b.between(1, len(shape))])
    tuples = b.tensor(lambda: b.numbers.integers(-lengths, lengths, [*listed, len(lengths)]))
    return b.node(
        "ScatterND", b.data(shape), tuples, b.data([*listed, *shape[len(lengths) :]]), **reduction(b)
    )


@case(since=11)
def scatter_of_long_rows(b: Builder) -> str:
    heads, slots, width, count = b.between(1, 3), b.between(1, 9), b.pick(16, 24, 65), b.between(1, 4)
    lengths = np.array([heads, slots])
    tuples = b.tensor(lambda: b.numbers.integers(-lengths, lengths, [count, 2]), live=True)
    return b.node("ScatterND", b.data([heads, slots, width]), tuples, b.data([count, width]))


@case(since=24)
def tensor_scatter(b: Builder) -> str:
    shape, mode = b.shape(2), b.pick("linear", "circular")
    axis = b.between(1, len(shape) - 1)
    run = b.between(1, min(shape[axis], 4))
    starts = b.integers(shape[:1], 0, 99 if mode == "circular" else shape[axis] - run)
    return b.node(
        "TensorScatter", b.data(shape), b.data(resized(shape, axis, run)), starts, axis=axis, mode=mode
    )


@case(since=11)
def one_hot(b: Builder) -> str:
    shape, depth = b.shape(1, 3), b.between(1, 9)
    index = b.integers(shape, -depth - 1, depth + 1)
    return b.node("OneHot", index, b.ints(depth), b.floats([2]), axis=b.axis(len(shape) + 1))


@case()
def constant_conditions(b: Builder) -> list[str]:
    shape = b.shape()
    axis = b.axis(len(shape))
    marks = b.constant([True, *(b.chance() for _ in range(shape[axis] - 1))])
    places = b.node("NonZero", b.scalar(np.resize([1, 0, 0, 2, 3], shape)))
    return [b.node("Compress", b.data(shape), marks, **b.some(axis=axis)), places]


@case(since=10)
def reverse_sequence(b: Builder) -> str:
    shape, time = b.shape(2), b.between(0, 1)
    lengths = b.integers([shape[1 - time]], 1, shape[time])
    return b.node("ReverseSequence", b.data(shape), lengths, time_axis=time, batch_axis=1 - time)


@case(since=14)
def triangles(b: Builder) -> list[str]:
    shape, k = b.shape(2), b.between(-3, 3)
    diagonal = [b.ints(k)] if b.chance(0.7) else []
    triangle = b.node("Trilu", b.data(shape), *diagonal, **b.some(upper=0))
    return [triangle, b.node("EyeLike", b.data(shape[:2]), k=k, **b.some(dtype=INT64))]


@case(since=11)
def depth_and_space(b: Builder) -> list[str]:
    block, (batch, channels, height, width) = b.between(1, 3), b.shape(4, 4)
    x = b.data([batch, channels * block * block, height, width])
    y = b.node("DepthToSpace", x, blocksize=block, **b.some(mode="CRD"))
    return [y, b.node("SpaceToDepth", y, blocksize=block)]


@case(since=11)
def shape_arithmetic(b: Builder) -> list[str]:
    shape = b.shape(2)
    x = b.data(shape)
    sizes = b.node("Shape", x, **(b.some(start=b.between(-5, 0), end=9) if b.opset >= 15 else {}))
    last = b.node("Gather", sizes, b.ints(-1))
    large = b.node("Div", b.node("Mul", last, b.ints(2**40 + 1)), b.ints(2**40))
    rest = b.node("Div", b.node("Size", x), large)
    target = b.node("Concat", *(b.with_axes("Unsqueeze", 13, n, [0]) for n in (last, rest)), axis=0)
    filled = b.node("ConstantOfShape", target, value=helper.make_tensor("value", FLOAT, [1], [1.5]))
    counted = b.node("Range", b.ints(b.between(0, 3)), b.node("Neg", last), b.ints(-b.between(1, 3)))
    spaced = b.node("Range", b.scalar(0.5), b.scalar(math.pi), b.scalar(0.25))
    return [b.node("Mul", b.node("Reshape", x, target), filled), counted, spaced]


@case(since=11)
def sequences(b: Builder) -> list[str]:
    shape = b.shape()
    axis = b.axis(len(shape))
    parts = b.node("SplitToSequence", b.data(shape), axis=axis, keepdims=b.between(0, 1))
    one = b.node("SequenceAt", parts, b.ints(b.axis(shape[axis])))
    more = b.node("SequenceInsert", parts, b.node("Neg", one), *([b.ints(0)] if b.chance() else []))
    fewer = b.node("SequenceErase", more, b.ints(b.axis(shape[axis])))
    return [b.node("ConcatFromSequence", fewer, axis=0, new_axis=1), b.node("SequenceLength", more)]


@case(since=18)
def optionals(b: Builder) -> list[str]:
    full = b.node("Optional", b.data(b.shape()))
    empty = b.node("Optional", type=helper.make_tensor_type_proto(FLOAT, [1]))
    return [b.node("OptionalGetElement", full), *(b.node("OptionalHasElement", x) for x in (full, empty))]


@case(since=11)
def branch(b: Builder) -> str:
    shape = b.shape()
    x, (yes, _), (no, _) = b.data(shape), b.inner(), b.inner()
    yes.output(yes.node("Mul", x, yes.floats(shape, live=False)))
    no.output(no.node("Tanh", x))
    return b.node("If", b.booleans(b.pick([], [1])), then_branch=yes.graph, else_branch=no.graph)


@case(since=13)
def loop(b: Builder) -> list[str]:
    trips, width, by_count = b.between(1, 6), b.size(), b.chance()
    rows = b.data([trips, width])
    body, (trip, going, hidden) = b.inner((INT64, []), (BOOL, []), (FLOAT, [width]))
    mixed = body.node("MatMul", hidden, body.weights(width, width))
    new = body.node("Tanh", body.node("Add", mixed, body.node("Gather", rows, trip)))
    going = body.node("Identity", going) if by_count else body.node("Less", trip, body.ints(trips - 1))
    body.output(going, new, body.node("Neg", new))
    count = b.ints(trips) if by_count else b.pick("", b.ints(2**63 - 1))
    return b.nodes("Loop", 2, count, b.constant(True), b.data([width]), body=body.graph)


@case(since=11)
def scan(b: Builder) -> list[str]:
    trips, width, axis = b.between(1, 6), b.size(), b.between(0, 1)
    body, (total, row) = b.inner((FLOAT, [width]), (FLOAT, [width]))
    new = body.node("Add", body.node("Sin", total), row)
    body.output(new, body.node("Mul", new, row))
    inputs = b.data([width]), b.data([width, trips] if axis else [trips, width])
    attributes = b.some(scan_input_directions=[1], scan_output_directions=[1], scan_output_axes=[-1])
    return b.nodes(
        "Scan", 2, *inputs, body=body.graph, num_scan_inputs=1, scan_input_axes=[axis], **attributes
    )


@case(since=13)
def local_function(b: Builder) -> str:
    leaky, name = helper.make_node("LeakyRelu", ["sum"], ["y"]), b.name()
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    nodes, opsets = [helper.make_node("Add", ["a", "b"], ["sum"]), leaky], [helper.make_opsetid("", b.opset)]
    defaults = [helper.make_attribute("slope", 0.3)]
    b.functions.append(helper.make_function("local", name, ["a", "b"], ["y"], nodes, opsets, [], defaults))
    shape = b.shape()
    once = b.node(f"local.{name}", b.data(shape), b.data(shape), **b.some(slope=0.6))
    return b.node(f"local.{name}", once, once)
