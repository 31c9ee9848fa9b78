"""Operators whose results are computed while compiling, where no kernel stands behind them."""

import numpy as np
from builder import Builder, case
from onnx import TensorProto


@case(since=17)
def mel_matrix(b: Builder) -> str:
    """At the sizes of real speech models, where a small error in the scale moves a band's edge."""
    bands, size = b.pick(23, 40, 64, 80, 128), b.pick(256, 400, 512, 1024, 2048)
    rate = b.pick(8000, 16000, 22050, 44100, 48000)
    edges = b.scalar(b.pick(0, 20, 125)), b.scalar(rate // 2 - b.pick(1, 200, 400))
    return b.node("MelWeightMatrix", b.ints(bands), b.ints(size), b.ints(rate), *edges)


@case(since=17)
def windows(b: Builder) -> list[str]:
    names = "HannWindow", "HammingWindow", "BlackmanWindow"
    return [b.node(name, b.ints(b.pick(2, 25, 400, 511, 1024)), **b.some(periodic=0)) for name in names]


def doubles(b: Builder, shape: list[int], low: float = -2, high: float = 2) -> str:
    return b.constant(b.numbers.uniform(low, high, shape), np.float64)


def digits(b: Builder, x: str) -> list[str]:
    """The result, and the part of it that a float would lose, enlarged."""
    near = b.node("Cast", x, to=TensorProto.FLOAT)
    rest = b.node("Sub", x, b.node("Cast", near, to=TensorProto.DOUBLE))
    return [near, b.node("Cast", b.node("Mul", rest, b.constant(1e6, np.float64)), to=TensorProto.FLOAT)]


@case(since=14, by_reference=True)
def functions_of_doubles(b: Builder) -> list[str]:
    inside = "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Atanh Exp Neg Abs Sign Relu"
    results = [b.node(name, doubles(b, [7], -0.9, 0.9)) for name in inside.split()]
    results += [b.node(name, doubles(b, [7], 1, 9)) for name in ("Sqrt", "Log", "Reciprocal", "Acosh")]
    halves = b.constant([-2.5, -1.5, -0.2, 0, 0.5, 1.5, 2.7], np.float64)
    results += [b.node(name, halves) for name in ("Floor", "Ceil", "Sign")]
    return digits(b, b.node("Concat", *results, axis=0))


@case(since=14, until=17, by_reference=True)
def arithmetic_of_doubles(b: Builder) -> list[str]:
    x, y = doubles(b, [5], 0.1, 3), doubles(b, b.partner([5]), 0.1, 3)
    results = [b.node(name, x, y) for name in ("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum")]
    results += [b.node(f"Reduce{name}", x) for name in ("Sum", "Mean", "Max", "Min", "Prod")]
    results += [b.node("Clip", x, doubles(b, [], 0, 1), doubles(b, [], 1, 2)), b.node("Mean", x, x, x)]
    results += [b.node("Where", b.node("Less", x, y), x, y)]
    return digits(b, b.node("Concat", *results, axis=0))
