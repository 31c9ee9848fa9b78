"""Convolutions, pools, resampling, recurrent layers, attention and spectra."""

from typing import Any

import numpy as np
from builder import Builder, case


def window(b: Builder, dilates: bool = True) -> tuple[list[int], dict[str, Any]]:
    """The lengths of an input's spatial axes, and the attributes of a window that fits them."""
    rank = b.pick(1, 1, 2, 2, 3)
    kernel = [b.between(1, 5 - rank) for _ in range(rank)]
    attributes: dict[str, Any] = {"kernel_shape": kernel, **b.some(strides=[b.between(1, 3) for _ in kernel])}
    dilations = [1] * rank
    if b.chance(0.2):
        attributes["auto_pad"] = b.pick("VALID", "SAME_UPPER", "SAME_LOWER")
    else:
        attributes |= b.some(pads=[b.between(0, taps - 1) for taps in kernel * 2])
        if dilates and b.chance():
            attributes["dilations"] = dilations = [b.between(1, 3) for _ in kernel]
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    return [span + more - 1 for span, more in zip(spans, b.shape(rank, rank), strict=True)], attributes


def channels(b: Builder) -> tuple[int, int, int]:
    """Groups, and the inputs and outputs of each."""
    depthwise = (b.size(), 1, b.pick(1, 1, 2))
    return b.pick(
        depthwise, (1, b.between(1, 17), b.size()), (b.between(2, 3), b.between(1, 5), b.between(1, 5))
    )


@case()
def conv(b: Builder) -> str:
    (lengths, attributes), (groups, inputs, outputs) = window(b), channels(b)
    shape = [groups * outputs, inputs, *attributes["kernel_shape"]]
    weights = b.weights(*shape) if b.chance(0.8) else b.data(shape)
    bias = [b.floats(shape[:1])] if b.chance() else []
    x = b.data([b.between(1, 2), groups * inputs, *lengths])
    y = b.node("Conv", x, weights, *bias, group=groups, **attributes)
    return b.node(b.pick("Identity", "Relu", "Sigmoid", "Flatten"), y)


@case()
def conv_transpose(b: Builder) -> str:
    (lengths, attributes), (groups, inputs, outputs) = window(b), channels(b)
    if "auto_pad" in attributes:
        # ONNX Runtime leaves the output short of the standard's where the stride is wider than the kernel.
        attributes["strides"] = [b.between(1, taps) for taps in attributes["kernel_shape"]]
    elif "strides" in attributes:
        attributes["output_padding"] = [b.between(0, stride - 1) for stride in attributes["strides"]]
    weights = b.weights(groups * inputs, outputs, *attributes["kernel_shape"])
    bias = [b.floats([groups * outputs])] if b.chance() else []
    x = b.data([1, groups * inputs, *(min(length, 17) for length in lengths)])
    return b.node("ConvTranspose", x, weights, *bias, group=groups, **attributes)


def pool_window(b: Builder, dilates: bool, rounds_up: bool) -> tuple[str, dict[str, Any]]:
    lengths, attributes = window(b, dilates)
    if "auto_pad" in attributes:
        # ONNX Runtime pads by a negative amount where the stride is wider than the window.
        attributes["strides"] = [min(taps, 2) for taps in attributes["kernel_shape"]]
    elif rounds_up:
        attributes |= b.some(ceil_mode=1)
    return b.data([b.between(1, 2), b.between(1, 17), *lengths]), attributes


@case()
def max_pool(b: Builder) -> list[str]:
    x, attributes = pool_window(b, b.opset >= 10, b.opset >= 10)
    return b.nodes("MaxPool", b.pick(1, 1, 2), x, **attributes, **b.some(storage_order=1))


@case()
def average_pool(b: Builder) -> str:
    with_pads = b.between(0, 1)
    x, attributes = pool_window(b, b.opset >= 19 and not with_pads, b.opset >= 10)
    return b.node("AveragePool", x, count_include_pad=with_pads, **attributes)


@case()
def other_pools(b: Builder) -> list[str]:
    x, attributes = pool_window(b, b.opset >= 18, b.opset >= 18)
    pools = [
        b.node("LpPool", x, p=b.between(1, 3), **attributes),
        b.node("GlobalLpPool", x, p=b.between(1, 3)),
    ]
    return [*pools, b.node("GlobalAveragePool", x), b.node("GlobalMaxPool", x)]


@case(since=18)
def col2im(b: Builder) -> str:
    image, block, strides = [b.between(4, 9), b.between(4, 9)], [b.between(1, 3), 2], [b.between(1, 2), 2]
    count = ((image[0] + 1 - block[0]) // strides[0] + 1) * ((image[1] + 1 - 3) // 2 + 1)
    x = b.data([2, 3 * block[0] * 2, count])
    return b.node(
        "Col2Im", x, b.ints(image), b.ints(block), strides=strides, pads=[1, 0, 0, 1], dilations=[1, 2]
    )


@case(until=10)
def upsample(b: Builder) -> str:
    factors = (1.0, 1.5, 2.0, 3.0) if b.opset == 9 else (0.5, 0.75, 1.5, 2.0)
    x, scales = b.data([1, 3, b.between(4, 9), b.size() + 3]), b.scalar([1, 1, 2, b.pick(*factors)])
    return b.node("Upsample" if b.opset == 9 else "Resize", x, scales, mode=b.pick("nearest", "linear"))


@case(since=11)
def resize(b: Builder) -> str:
    shape, mode = (
        [1, b.between(1, 3), b.between(4, 9), b.pick(b.size() + 3, 230)],
        b.pick("nearest", "linear", "cubic"),
    )
    mappings = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    # The symmetric mapping often lands on a tie, which ONNX Runtime and the reference round apart.
    mapping = b.pick(*mappings, *["half_pixel_symmetric"] * (b.opset >= 19 and mode != "nearest"))
    attributes = b.some(nearest_mode=b.pick("floor", "ceil", "round_prefer_ceil"), extrapolation_value=9.0)
    if mode == "cubic":
        attributes |= b.some(cubic_coeff_a=-0.5, exclude_outside=1)
    region = b.scalar([0, 0, 0.13, -0.21, 1, 1, 0.87, 1.17] if mapping == "tf_crop_and_resize" else [])
    if b.chance():
        target = [b.scalar([1, 1, b.pick(0.3, 0.5, 1.5, 2), b.pick(0.6, 0.75, 1.7, 2, 4)])]
    else:
        lengths = [b.pick(1, 3, 10, 16), b.pick(2, 20 + shape[3], 2 * shape[3])]
        target = [b.scalar([]) if b.opset < 13 else "", b.ints([*shape[:2], *lengths])]
    attributes |= {"mode": mode, "coordinate_transformation_mode": mapping}
    return b.node("Resize", b.data(shape), region, *target, **attributes)


@case(since=13)
def resize_in_blocks(b: Builder) -> str:
    (inputs, outputs), blocks = (
        b.pick((1, 2), (1, 4), (2, 1), (2, 3), (4, 3)),
        [b.between(17, 33) for _ in "hw"],
    )
    x = b.data([1, b.pick(1, 3, 16), *(inputs * count for count in blocks)])
    sizes = b.node("Concat", b.slice(b.node("Shape", x), 0, 0, 2), b.ints(np.array(blocks) * outputs), axis=0)
    mapping = b.pick("half_pixel", "align_corners", "asymmetric")
    mode = b.pick("linear", "cubic")
    return b.node("Resize", x, "", "", sizes, mode=mode, coordinate_transformation_mode=mapping)


@case(since=19)
def resize_against_aliasing(b: Builder) -> str:
    # Every length changes: ONNX Runtime copies an axis that keeps its length, whatever its scale.
    x, ends = b.data([1, 2, b.between(10, 20), b.between(10, 20)]), b.pick((3, 7), (25, 40))
    sizes = b.ints([b.between(*ends), b.between(*ends)])
    attributes = b.some(keep_aspect_ratio_policy=b.pick("not_larger", "not_smaller"), exclude_outside=1)
    return b.node(
        "Resize", x, "", "", sizes, axes=[3, 2], antialias=1, mode=b.pick("linear", "cubic"), **attributes
    )


@case(since=16)
def grid_sample(b: Builder) -> str:
    x, aligned = b.data([2, 3, b.between(2, 7), b.between(2, 7)]), b.between(0, 1)
    grid = b.floats([2, b.between(1, 4), b.size(), 2], -1.6, 1.6)
    if b.opset >= 20 and b.chance():
        grid = b.node("AffineGrid", b.floats([2, 2, 3], -1, 1), b.ints([2, 3, 4, 5]), align_corners=aligned)
    mode = b.pick("nearest", *(("linear", "cubic") if b.opset >= 20 else ("bilinear", "bicubic")))
    padding = b.pick("zeros", "border", "reflection")
    return b.node("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=aligned)


@case()
def recurrent(b: Builder) -> list[str]:
    name, gates, functions = b.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = b.pick("forward", "reverse", "bidirectional")
    ways, times, batch = 1 + (direction == "bidirectional"), b.between(1, 5), b.between(1, 3)
    features, units = b.size(), b.size()
    attributes: dict[str, Any] = {"linear_before_reset": b.between(0, 1)} if name == "GRU" else {}
    unusual = b.chance(0.4)
    if unusual:
        chosen = [b.pick("Sigmoid", "Tanh", "Softsign") for _ in range(functions * ways)]
        attributes |= b.some(activations=chosen, clip=0.8, **({"input_forget": 1} if name == "LSTM" else {}))
    inputs = [
        b.data([times, batch, features]),
        *(b.floats([ways, gates * units, n], -(n**-0.5), n**-0.5, b.chance(0.1)) for n in (features, units)),
        b.floats([ways, 2 * gates * units], -0.5, 0.5) if b.chance(0.7) else "",
        b.integers([batch], 1, times, np.int32) if b.chance(0.3) else "",
        b.data([ways, batch, units]) if b.chance(0.7) else "",
    ]
    if name == "LSTM":
        inputs += [b.data([ways, batch, units]), b.weights(ways, 3 * units) if unusual and b.chance() else ""]
    return b.nodes(name, max(functions, 2), *inputs, hidden_size=units, direction=direction, **attributes)


@case(since=23, by_reference=True)
def attention(b: Builder) -> list[str]:
    batch, shared, times, new, past = (b.between(1, 3) for _ in range(5))
    heads, width, flat, past = shared * b.between(1, 2), b.size(), b.chance(), past * b.between(0, 1)
    attributes = b.some(is_causal=1, scale=0.2, softcap=2.0) | {"qk_matmul_output_mode": b.pick(1, 3)}
    if b.opset >= 25:
        attributes |= b.some(left_window_size=b.between(0, 2), right_window_size=b.between(0, 2))
    if flat:
        attributes |= {"q_num_heads": heads, "kv_num_heads": shared}
    sizes = (heads, times, width), (shared, new, width), (shared, new, 5)
    inputs = [b.data([batch, t, h * w] if flat else [batch, h, t, w]) for h, t, w in sizes]
    mask = [*b.partner([batch, heads]), times, past + new]
    inputs.append(b.pick(lambda _: "", b.booleans, b.floats)(mask))
    if past:
        inputs += [b.data([batch, shared, past, w]) for w in (width, 5)]
    elif b.opset >= 24 and b.chance():
        inputs += ["", "", b.integers([batch], 1, new)]
    return b.nodes("Attention", 4 if past else 1, *inputs, **attributes)


@case(since=23)
def rotary(b: Builder) -> str:
    batch, heads, times, half = (b.between(1, 4) for _ in range(4))
    width = 2 * half + b.pick(0, 4)
    x = b.data([batch, times, heads * width] if b.chance() else [batch, heads, times, width])
    tables = [b.floats([9, half]), b.floats([9, half]), b.integers([batch, times], 0, 8)]
    if b.chance():
        tables = [b.floats([batch, times, half]) for _ in range(2)]
    attributes = {"num_heads": heads, "rotary_embedding_dim": 2 * half, "interleaved": b.between(0, 1)}
    return b.node("RotaryEmbedding", x, *tables, **attributes)


@case(since=29, by_reference=True)
def layers_with_state(b: Builder) -> list[str]:
    width, taps, dilation, times = b.size(), b.between(2, 4), b.between(1, 3), b.between(1, 4)
    inputs = [b.data([2, width, times]), b.weights(width, 1, taps), b.weights(width)]
    inputs.append(b.data([2, width, (taps - 1) * dilation]))
    results = b.nodes("CausalConvWithState", 2, *inputs, dilation=dilation, **b.some(activation="silu"))
    rule = b.pick("linear", "gated", "delta", "gated_delta")
    inputs = [b.floats([1, times, n], -0.5, 0.5) for n in (12, 6, 10)] + [b.data([1, 2, 3, 5])]
    inputs.append(b.floats([1, times, b.pick(2, 6)], -1, 0) if "gated" in rule else "")
    inputs.append(b.floats([1, times, b.pick(1, 2)], 0, 1) if "delta" in rule else "")
    return results + b.nodes("LinearAttention", 2, *inputs, q_num_heads=4, kv_num_heads=2, update_rule=rule)


@case(since=20, by_reference=True)
def dft(b: Builder) -> str:
    parts, length = b.between(1, 2), b.pick(b.size(), 48, 100)
    attributes = b.some(onesided=1) if parts == 1 else b.some(inverse=1)
    size = b.ints(length + b.between(0, 3)) if b.chance() else ""
    return b.node("DFT", b.data([2, length, 3, parts]), size, b.ints(b.pick(1, -3)), **attributes)


@case(since=17)
def spectrogram(b: Builder) -> list[str]:
    length, name = b.pick(16, 20, 64), b.pick("HannWindow", "HammingWindow", "BlackmanWindow")
    taper = b.node(name, b.ints(length), **b.some(periodic=0))
    x, hop = b.data([1, length + b.size(), 1]), b.ints(b.between(3, 9))
    edges = b.scalar(20), b.scalar(b.pick(3000, 7600))
    bank = b.node("MelWeightMatrix", b.ints(b.between(2, 8)), b.ints(length), b.ints(16000), *edges)
    return [b.node("STFT", x, hop, taper, b.ints(length), **b.some(onesided=0)), bank]
