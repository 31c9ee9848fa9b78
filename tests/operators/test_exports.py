"""Whole models against ONNX Runtime, with their state fed back, and in the forms that tools leave."""

import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from builder import Builder
from exports import EXPORTS, conformer, mobile_net, random_graph, temporal_convolutions, u_net
from harness import SEEDS, difference, expected, session_options
from onnx import TensorProto, numpy_helper


def in_half_precision(b: Builder) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The model as a converter leaves it, with float ports, and a float model with the same weights."""
    half, rounded = b.model(), b.model()
    for narrow, wide in zip(half.graph.initializer, rounded.graph.initializer, strict=True):
        if narrow.data_type == TensorProto.FLOAT:
            values = numpy_helper.to_array(narrow).astype(np.float16)
            narrow.CopyFrom(numpy_helper.from_array(values, narrow.name))
            wide.CopyFrom(numpy_helper.from_array(values.astype(np.float32), wide.name))
    ports = [port.name for port in (*half.graph.input, *half.graph.output)]
    for node in half.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"{name}_half" if name in ports else name for name in names]
    for port in half.graph.input:
        cast = onnx.helper.make_node("Cast", [port.name], [f"{port.name}_half"], to=TensorProto.FLOAT16)
        half.graph.node.insert(0, cast)
    for port in half.graph.output:
        cast = onnx.helper.make_node("Cast", [f"{port.name}_half"], [port.name], to=TensorProto.FLOAT)
        half.graph.node.append(cast)
    return half, rounded


class Exports(unittest.TestCase):
    def test_models_of_each_kind(self) -> None:
        for seed, build, opset in ((s, e, o) for s in SEEDS for e in EXPORTS for o in (13, 18)):
            with self.subTest(build.__name__, seed=seed, opset=opset):
                b = Builder(f"{seed} {opset}", opset)
                build(b)
                self.assertEqual(difference(b, b.model(), expected(b, b.model())), "")

    def test_random_graphs(self) -> None:
        for seed, group in ((seed, group) for seed in SEEDS for group in range(6)):
            with self.subTest(seed=seed, group=group):
                b = Builder("", 18)
                for number in range(10):
                    one = Builder(f"{seed} {group} {number}", 18, f"g{number}_")
                    random_graph(one)
                    b.absorb(one)
                self.assertEqual(difference(b, b.model(), expected(b, b.model())), "")

    def test_models_that_onnx_runtime_has_optimised(self) -> None:
        for seed, build in ((seed, build) for seed in SEEDS for build in (conformer, mobile_net, u_net)):
            with self.subTest(build.__name__, seed=seed), tempfile.TemporaryDirectory() as scratch:
                b = Builder(str(seed), 13)
                build(b)
                options = session_options(ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
                options.optimized_model_filepath = str(Path(scratch) / "fused.onnx")
                ort.InferenceSession(b.model().SerializeToString(), options)
                fused = onnx.load(options.optimized_model_filepath)
                self.assertIn("com.microsoft", {node.domain for node in fused.graph.node})
                self.assertEqual(difference(b, fused, expected(b, b.model())), "")

    def test_half_precision_models_run_in_single_precision(self) -> None:
        for seed, build in ((seed, build) for seed in SEEDS for build in (temporal_convolutions, mobile_net)):
            with self.subTest(build.__name__, seed=seed):
                b = Builder(str(seed), 17)
                build(b)
                half, rounded = in_half_precision(b)
                self.assertEqual(difference(b, half, expected(b, rounded)), "")

    def test_weights_in_a_side_file(self) -> None:
        b = Builder(str(SEEDS[0]), 17)
        conformer(b)
        model = b.model()
        onnx.external_data_helper.convert_model_to_external_data(model, location="weights", size_threshold=0)
        self.assertEqual(difference(b, model, expected(b, b.model())), "")
