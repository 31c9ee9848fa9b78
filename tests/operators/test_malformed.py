"""Damaged models either compile or are refused with a reason. None may crash, hang or fill the memory."""

import resource
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from builder import Builder
from cases import CASES
from exports import EXPORTS
from harness import BINARY, SEEDS
from onnx import AttributeProto, TensorProto, numpy_helper

EXTREMES = (0, 1, -1, 2, 3, -7, 13, 2**24, 2**31, 2**40, 2**63 - 1, -(2**63))
MEMORY_BYTES = 6 << 30
# What a panic leaves in a message, even one that was caught, and what tract's own assertions do.
SYMPTOMS = ("panicked", "malformed (", "bug in tickwell", "Condition failed", "Output mismatch")


def damage_attribute(b: Builder, attribute: AttributeProto) -> None:
    if attribute.type == AttributeProto.GRAPH:
        damage(b, attribute.g)
    elif attribute.ints and b.chance(0.7):
        attribute.ints[b.random.randrange(len(attribute.ints))] = b.pick(*EXTREMES)
    elif attribute.ints:
        attribute.ints[:] = b.pick([], attribute.ints[1:], [*attribute.ints, 1])
    else:
        attribute.i, attribute.f = b.pick(*EXTREMES), b.pick(0, -1, np.nan, np.inf)
        attribute.s = b.pick(b"", attribute.s[1:], attribute.s * 2)


def damage_constant(b: Builder, tensor: TensorProto) -> None:
    if tensor.data_type not in (TensorProto.FLOAT, TensorProto.INT64) or b.chance(0.1):
        tensor.dims.append(b.pick(*EXTREMES))
        return
    values = numpy_helper.to_array(tensor).copy()
    if values.size and b.chance():
        values.flat[b.random.randrange(values.size)] = b.pick(*EXTREMES)
    else:
        flat = values.ravel()
        values = b.pick(flat, flat[1:], flat[:0], values[None], flat.sum(), values.astype(np.int32))
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(values), tensor.name))


def damage(b: Builder, graph: onnx.GraphProto) -> None:
    """One fault, in a node or in one of its inputs."""
    node = graph.node[-1] if b.chance() else b.pick(*graph.node)
    constants = [tensor for tensor in graph.initializer if tensor.name in node.input]
    shapes = [port.type.tensor_type.shape for port in graph.input if port.name in node.input]
    way = b.between(0, 9)
    if way < 3 and node.attribute:
        damage_attribute(b, b.pick(*node.attribute))
    elif way < 6 and constants:
        damage_constant(b, b.pick(*constants))
    elif way < 8 and shapes:
        shape = b.pick(*shapes)
        if shape.dim and b.chance():
            del shape.dim[b.random.randrange(len(shape.dim)) :]
        else:
            shape.dim.add(dim_value=b.between(1, 3))
    elif node.input and b.chance(0.7):
        others = [tensor.name for tensor in graph.initializer] + [port.name for port in graph.input]
        node.input[b.random.randrange(len(node.input))] = b.pick("", *others)
    else:
        del node.input[b.between(0, 2) :]


class Malformed(unittest.TestCase):
    def check(self, model: bytes) -> None:
        def limit() -> None:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))

        with tempfile.TemporaryDirectory() as scratch:
            (Path(scratch) / "model.onnx").write_bytes(model)
            line = [BINARY, "inspect", f"{scratch}/model.onnx"]
            done = subprocess.run(
                line, capture_output=True, text=True, timeout=120, preexec_fn=limit, check=False
            )
        self.assertIn(done.returncode, (0, 1), done.stderr)
        leaks = [line for line in done.stderr.splitlines() if any(symptom in line for symptom in SYMPTOMS)]
        self.assertFalse(leaks, "\n" + "\n".join(leaks))

    def test_damaged_nodes(self) -> None:
        for seed, opset in ((seed, opset) for seed in SEEDS for opset in (9, 11, 13, 17, 18, 23, 24, 29)):
            with self.subTest(seed=seed, opset=opset):
                model = Builder("", opset)
                for number, case in enumerate(case for case in CASES * 2 if opset in case.opsets):
                    b = Builder(f"{seed} {opset} {number}", opset, f"{case.build.__name__}{number}_")
                    results = case.build(b)
                    b.output(*([results] if isinstance(results, str) else results))
                    damage(b, b.graph)
                    model.absorb(b)
                self.check(model.model().SerializeToString())

    def test_damaged_models_and_files(self) -> None:
        for seed, build in ((seed, build) for seed in SEEDS for build in EXPORTS):
            with self.subTest(build.__name__, seed=seed):
                b = Builder(str(seed), 13)
                build(b)
                data = bytearray(b.model().SerializeToString())
                self.check(bytes(data[: b.random.randrange(len(data))]))
                for _ in range(3):
                    # The nodes come first, and most of the rest is weights.
                    data[b.random.randrange(min(len(data), 1500))] = b.between(0, 127)
                    self.check(bytes(data))
                damage(b, b.graph)
                self.check(b.model().SerializeToString())
