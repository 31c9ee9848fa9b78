"""Element-wise operators, reductions, products and normalisations."""

import numpy as np
from builder import Builder, case
from onnx import TensorProto


@case()
def unary(b: Builder) -> str:
    names = "Neg Abs Sign Exp Erf Floor Ceil Sin Cos Atan Sinh Cosh Tanh Asinh Sigmoid Relu Softplus Softsign"
    newer = [name for name, since in (("Round", 11), ("HardSwish", 14), ("Mish", 18)) if b.opset >= since]
    return b.node(b.pick(*names.split(), *newer), b.data(b.shape(0)))


@case()
def unary_in_a_domain(b: Builder) -> str:
    inside = [(name, -0.95, 0.95) for name in ("Tan", "Asin", "Acos", "Atanh")]
    name, low, high = b.pick(
        *inside, *((name, 1.01, 50.0) for name in ("Sqrt", "Log", "Reciprocal", "Acosh"))
    )
    return b.node(name, b.floats(b.shape(), low, high))


@case(since=29, by_reference=True)
def near_zero(b: Builder) -> str:
    size = b.pick(1e-12, 1e-5, 0.9)
    x = b.floats(b.shape(), -size, size * b.pick(1, 5))
    return b.node("Div", b.node(b.pick("Log1p", "Expm1"), x), b.scalar(size))


@case(since=12)
def activation(b: Builder) -> str:
    alpha, other = b.random.uniform(0.1, 2), b.random.uniform(0.1, 1)
    plain = [(name, {"alpha": alpha}) for name in ("LeakyRelu", "Elu", "Celu", "ThresholdedRelu")]
    name, attributes = b.pick(
        *plain,
        ("Selu", {"alpha": alpha, "gamma": other}),
        ("HardSigmoid", {"alpha": alpha, "beta": other}),
        ("Shrink", {"bias": alpha, "lambd": other}),
    )
    return b.node(name, b.data(b.shape()), **b.some(**attributes))


@case(since=20)
def gelu(b: Builder) -> str:
    return b.node("Gelu", b.data(b.shape()), approximate=b.pick("none", "tanh"))


@case(since=29, by_reference=True)
def gated(b: Builder) -> str:
    shape = b.shape()
    if b.chance():
        return b.node("SwiGLU", b.data(shape), b.data(shape), **b.some(alpha=1.3))
    return b.node("GeGLU", b.data(shape), b.data(shape), approximate=b.pick("none", "tanh"))


@case()
def binary(b: Builder) -> str:
    shape = b.shape(0)
    name = b.pick("Add", "Sub", "Mul", "Min", "Max", "Sum", "Mean", "Less", "Greater")
    count = b.between(1, 3) if name in ("Min", "Max", "Sum") else 2
    return b.node(name, *(b.data(shape if name == "Mean" else b.partner(shape)) for _ in range(count)))


@case()
def quotient_and_power(b: Builder) -> str:
    shape = b.shape()
    positive, other = b.floats(b.partner(shape), 0.3, 3), b.data(shape)
    if b.chance(0.3):
        return b.node("Pow", other, b.scalar(b.pick(0, 1, 2, 3, 4, 5)))
    if b.chance(0.3):
        return b.node("Pow", positive, b.scalar(b.pick(-3, -2, -1, -0.5, 0.3, 0.5, 1.5)))
    return b.pick(
        b.node("Div", other, positive), b.node("Pow", positive, other), b.node("PRelu", other, positive)
    )


@case()
def constants_near_0_and_1_count(b: Builder) -> str:
    shape, tiny = b.shape(), b.pick(1e-8, 1e-12, 1e-20)
    x = b.floats(shape, 0, tiny, live=True)
    small = b.constant(np.full(b.partner(shape), tiny, np.float32))
    if b.chance():
        return b.node("Div", b.node(b.pick("Add", "Sub", "Max"), x, small), small)
    return b.node("Div", b.node("Mul", b.data(shape), small), small)


@case()
def clip(b: Builder) -> str:
    x = b.data(b.shape())
    if b.opset < 11:
        return b.node("Clip", x, **b.some(min=-0.5, max=0.7))
    return b.node("Clip", x, *(b.floats([], *ends) if b.chance(0.7) else "" for ends in ((-1, 0.3), (0, 1))))


@case(since=13)
def integer_arithmetic(b: Builder) -> str:
    shape, dtype = b.shape(0), b.pick(np.int32, np.int64)
    x = b.integers(shape, -50, 50, dtype)
    names = "Add Sub Mul Div Mod Min Max Equal Less LessOrEqual GreaterOrEqual Neg Abs Sign Pow"
    name = b.pick(*names.split())
    if name in ("Neg", "Abs", "Sign"):
        return b.node(name, x)
    low, high = (0, 3) if name == "Pow" else b.pick((1, 9), (-9, -1), (4, 4), (1, 1))
    y = b.integers(b.partner(shape), low, high, dtype)
    return b.node(name, x, y, **(b.some(fmod=1) if name == "Mod" else {}))


@case(since=10)
def float_remainder(b: Builder) -> str:
    shape = b.shape()
    return b.node("Mod", b.data(shape), b.floats(b.partner(shape), 0.2, 1), fmod=1)


@case()
def logic(b: Builder) -> list[str]:
    shape = b.shape(0)
    both = b.node(b.pick("And", "Or", "Xor"), b.booleans(shape), b.booleans(b.partner(shape)))
    return [both, b.node("Where", b.node("Not", both), b.data(b.partner(shape)), b.data(b.partner(shape)))]


@case(since=10)
def infinities_are_found_and_masked(b: Builder) -> list[str]:
    shape = b.shape()
    top, bottom = (b.node("Cast", b.integers(shape, -1, 1), to=TensorProto.FLOAT) for _ in range(2))
    x = b.node("Div", top, bottom)
    bad = b.node("Or", b.node("IsNaN", x), b.node("IsInf", x))
    some = b.node("IsInf", x, **b.some(detect_negative=0, detect_positive=0))
    known = b.node("Where", b.booleans(shape, live=False), b.scalar(-np.inf), b.data(shape))
    return [some, b.node("Where", bad, b.scalar(7), x), b.node("Exp", known)]


@case()
def cast(b: Builder) -> str:
    shape, kinds = b.shape(0), (TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
    x = b.pick(b.floats(shape, -9, 9), b.integers(shape, -3, 3), b.booleans(shape))
    return b.node("Cast", b.node("Cast", x, to=b.pick(*kinds)), to=b.pick(*kinds))


@case()
def reduction(b: Builder) -> str:
    shape = b.shape()
    names = "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp"
    name = b.pick(*names.split())
    x = b.floats(shape, 0.9, 1.1) if name in ("Prod", "LogSum") else b.data(shape)
    since = 13 if name == "Sum" else 18
    attributes = b.some(keepdims=b.between(0, 1))
    if b.opset >= since:
        attributes |= b.some(noop_with_empty_axes=b.between(0, 1))
    return b.with_axes("Reduce" + name, since, x, b.axes(len(shape), 0), **attributes)


@case(since=13)
def integer_reduction(b: Builder) -> str:
    shape, name = b.shape(), b.pick("Sum", "Max", "Min", "Prod", "L1")
    x = b.integers(shape, *((-1, 1) if name == "Prod" else (-99, 99)), b.pick(np.int32, np.int64))
    return b.with_axes("Reduce" + name, 13 if name == "Sum" else 18, x, b.axes(len(shape), 0), keepdims=0)


@case()
def place_of_extreme(b: Builder) -> str:
    shape = b.shape()
    attributes = b.some(axis=b.axis(len(shape)), keepdims=0)
    if b.opset >= 12:
        attributes |= b.some(select_last_index=1)
    return b.node(b.pick("ArgMax", "ArgMin"), b.node("Floor", b.data(shape)), **attributes)


@case()
def top_k(b: Builder) -> list[str]:
    shape = b.shape()
    axis, x = b.axis(len(shape)), b.node("Floor", b.floats(shape, -9, 9))
    k = b.between(1, min(shape[axis], 6))
    if b.opset < 10:
        return b.nodes("TopK", 2, x, axis=axis, k=k)
    return b.nodes("TopK", 2, x, b.ints([k]), axis=axis, **(b.some(largest=0) if b.opset > 10 else {}))


@case(since=11)
def running_sum(b: Builder) -> str:
    shape = b.shape()
    x = b.data(shape) if b.chance() else b.integers(shape, -9, 9)
    return b.node("CumSum", x, b.ints(b.axis(len(shape))), exclusive=b.between(0, 1), reverse=b.between(0, 1))


@case(since=29, by_reference=True)
def running_product_and_log_sum(b: Builder) -> list[str]:
    shape = b.shape()
    x, axis = b.floats(shape, 0.9, 1.1), b.axis(len(shape))
    product = b.node("CumProd", x, b.ints(axis), exclusive=b.between(0, 1), reverse=b.between(0, 1))
    return [product, b.node("LogCumSumExp", b.floats(shape, -200, 200), axis=axis)]


@case()
def softmax(b: Builder) -> str:
    shape = b.shape(2)
    x = b.data(shape) if b.chance() else b.floats(shape, -300, 300)
    return b.node(b.pick("Softmax", "LogSoftmax", "Hardmax"), x, **b.some(axis=b.axis(len(shape))))


@case()
def matmul(b: Builder) -> str:
    batch, m, k, n = b.shape(0, 2), b.size(), b.size(), b.size()
    batch = [min(length, 5) for length in batch]
    left = [k] if b.chance(0.15) else [*b.partner(batch), m, k]
    right = [k] if b.chance(0.15) else [*b.partner(batch), k, n]
    return b.node("MatMul", b.data(left), b.data(right) if b.chance() else b.weights(*right))


@case()
def gemm(b: Builder) -> str:
    (m, k, n), flip_a, flip_b = (b.size() for _ in range(3)), b.between(0, 1), b.between(0, 1)
    inputs = [b.data([k, m] if flip_a else [m, k]), b.floats([n, k] if flip_b else [k, n])]
    inputs += [b.floats(b.partner([m, n]))] if b.opset < 11 or b.chance() else []
    return b.node("Gemm", *inputs, transA=flip_a, transB=flip_b, **b.some(alpha=0.7, beta=b.pick(0.0, 1.5)))


@case(since=12)
def einsum(b: Builder) -> str:
    formulas = "ij,jk->ik ij,jk bhqd,bhkd->bhqk ij->ji ij->i ii->i ii i,j->ij i,i-> ij,jk,kl->il ij,ij->ij ji"
    formula = b.pick(*formulas.split(), "...ij,...jk->...ik", "b...c,cd->b...d", "ijk,j->k", "ab, bc -> ca")
    lengths = {name: b.between(1, 6) for name in "abcdhijklq."} | {"j": b.size()}
    terms = formula.replace(" ", "").replace("...", "..").split("->")[0].split(",")
    return b.node("Einsum", *(b.data([lengths[name] for name in term]) for term in terms), equation=formula)


@case()
def channel_norm(b: Builder) -> str:
    shape = [*b.shape(2, 3), b.between(3, 9)]
    x, scale, bias = b.data(shape), b.floats(shape[1:2]), b.floats(shape[1:2])
    if b.chance():
        return b.node("InstanceNormalization", x, scale, bias, epsilon=0.01)
    moments = b.floats(shape[1:2]), b.floats(shape[1:2], 0.1, 2)
    return b.node("BatchNormalization", x, scale, bias, *moments, **b.some(epsilon=0.01))


@case(since=17)
def layer_norm(b: Builder) -> list[str]:
    shape = b.shape()
    axis = b.axis(len(shape))
    x, scale = b.data(shape), b.floats(shape[axis:])
    if b.opset >= 23 and b.chance():
        return [b.node("RMSNormalization", x, scale, axis=axis, epsilon=0.01)]
    bias = [b.floats(shape[axis:])] if b.chance() else []
    return b.nodes("LayerNormalization", b.pick(1, 1, 3), x, scale, *bias, axis=axis, epsilon=0.01)


@case(since=21)
def group_norm(b: Builder) -> str:
    groups = b.between(1, 4)
    shape = [b.between(1, 2), groups * b.between(1, 5), *b.shape(1, 2)]
    inputs = b.data(shape), b.floats(shape[1:2]), b.floats(shape[1:2])
    return b.node("GroupNormalization", *inputs, num_groups=groups, epsilon=0.01)


@case()
def other_norms(b: Builder) -> list[str]:
    shape = [*b.shape(3, 3), b.between(8, 12)]
    x = b.data(shape)
    return [
        b.node("LpNormalization", b.node("Relu", x), **b.some(axis=b.axis(4), p=1)),
        b.node("MeanVarianceNormalization", x, **b.some(axes=[1, 3])),
        b.node("LRN", x, size=b.pick(1, 3, 5), **b.some(alpha=0.3, beta=0.5, bias=2.0)),
    ]


@case(since=13)
def loss(b: Builder) -> str:
    shape = b.shape(2)
    labels = b.integers([shape[0], *shape[2:]], 0, shape[1] - 1)
    inputs = [b.data(shape), labels, *([b.floats(shape[1:2], 0.1, 1)] if b.chance() else [])]
    attributes = b.some(reduction=b.pick("none", "sum"), ignore_index=b.pick(-100, 1))
    return b.node(b.pick("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), *inputs, **attributes)
