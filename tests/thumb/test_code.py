"""The code that `tickwell embed` generates, under QEMU: its bits, its bound, its size and its stack."""

import json
import os
import sys
import tempfile
import unittest
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from board import BINARY, CORPUS, QEMU, ROOT, App, Firmware, build, call, corpus, demo_rows, run_on_board

sys.path.append(str(ROOT / "tests/operators"))
from builder import Builder  # noqa: E402
from cases import CASES  # noqa: E402
from harness import SEEDS  # noqa: E402
from test_operators import draw  # noqa: E402

# How far the bound may lie above the longest tick.
TIGHTNESS = 1.2
# The most instructions of an ordinary tick of the demo.
DEMO_INSTRUCTIONS = 10_700
# How many times each case of tests/operators is drawn in a round.
DRAWS = int(os.environ.get("TICKWELL_DRAWS", "2"))
APPS = Path(__file__).parent / "apps"


# Arguments at which a function of doubles takes each of its ways, the slowest among them.
AWKWARD = [
    0,
    1e-42,
    1e-9,
    0.3,
    0.51,
    0.99,
    1,
    1.3,
    2.1,
    3.14159274,
    25,
    80,
    9e3,
    1.6e6,
    1.7e6,
    1e19,
    1.6367173e29,
    3e38,
]
IN_DOUBLES = "Sin Cos Tan Asin Acos Sinh Cosh Asinh Acosh Atanh Pow Mod"


def model(path: Path, signature: str, body: str) -> Path:
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> model {signature} {{ {body} }}'),
        path,
    )
    return path


def rare_apps(folder: Path) -> list[App]:
    """One for each function that the generated code leaves to Rust, on 32 copies of its arguments."""
    pairs = np.array([(sign * x, y) for x in AWKWARD for sign in (1, -1) for y in (1e-42, 0.7, -3, 1e9)])
    binary = {"Pow": "Pow(x, y)", "Mod": "Mod<fmod = 1>(x, y)", "Div": "Div(x, y)", "Mul": "Mul(x, y)"}
    cases = [(name, "float", "float") for name in IN_DOUBLES.split()]
    cases += [(name, "double", "double") for name in ("Sin", "Exp", "Sqrt", "Tanh", "Erf", *binary)]
    cases += [(name, "int64", "int64") for name in binary]
    casts = [
        ("double", "int64"),
        ("int64", "double"),
        ("float", "int64"),
        ("int64", "float16"),
        ("float16", "double"),
    ]
    apps = []
    for name, source, result in cases + [("Cast", *cast) for cast in casts]:
        formula = (
            f"Cast<to = {getattr(onnx.TensorProto, result.upper())}>(x)"
            if name == "Cast"
            else binary.get(name, f"{name}(x)")
        )
        ports = ["x", "y"] if name in binary else ["x"]
        signature = f"({', '.join(f'{source}[32] {port}' for port in ports)}) => ({result}[32] z)"
        dtype = {"float": "f4", "double": "f8", "int64": "i8", "float16": "f2"}[source]
        most = {"i8": 2.0**62, "f2": 6e4}.get(dtype, np.inf)
        values = pairs**7 if dtype == "f8" and name == "Mod" else pairs.clip(-most, most)
        rows = {port: values[:, at, None].repeat(32, 1).astype(dtype) for at, port in enumerate(ports)}
        path = model(folder / "model.onnx", signature, f"z = {formula}")
        apps.append(App(folder / f"{name}_{source}_{result}".lower(), path, rows))
    return apps


def random_apps(folder: Path, seed: int) -> list[App]:
    """Every case, in as few models as their opsets allow."""
    by_opset: dict[int, list[Builder]] = defaultdict(list)
    for case in CASES:
        opset = min(case.opsets, key=lambda opset: abs(opset - 21))
        for number in range(DRAWS):
            label = f"{case.build.__name__}_{seed}_{number}_"
            one = draw(case, label, opset, label)
            if one and not any(node.op_type == "NonMaxSuppression" for node in one.builder.graph.node):
                by_opset[opset].append(one.builder)
    apps = []
    for opset, builders in by_opset.items():
        b = Builder("", opset)
        b.output(b.node("Neg", b.floats([1], live=True)))
        for builder in builders:
            b.absorb(builder)
        onnx.save(b.model(), folder / "model.onnx")
        pairs = [f"--state={name}={source}" for name, (source, _) in b.state.items()]
        apps.append(App(folder / f"opset_{opset}", folder / "model.onnx", b.feeds, pairs))
    return apps


class Code(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check(self, apps: list[App], is_tight: bool = False) -> Firmware:
        firmware = run_on_board(self.folder, apps)
        self.assertLessEqual(firmware.stack_used, firmware.stack_bound)
        self.assertLessEqual(firmware.stack_bound, 4096)
        for app in apps:
            with self.subTest(app.folder.name):
                most, bound = app.most_instructions(), app.report["bound"]["instructions"]
                print(f"{app.folder.name}: at most {most} instructions, and a bound of {bound}")
                self.assertEqual(app.differences(), [])
                self.assertLess(app.runs[0].rejected, len(app.runs[0].instructions))
                self.assertLessEqual(most, bound)
                if is_tight:
                    self.assertLessEqual(bound, TIGHTNESS * most)
        return firmware

    def test_random_graphs_give_the_same_bits(self) -> None:
        for seed in SEEDS:
            with self.subTest(seed=seed):
                self.check(random_apps(self.folder, seed))

    def test_the_step_and_the_rare_functions_stay_within_their_allowances(self) -> None:
        apps, random = [], np.random.default_rng(0)
        for name, width in {"checks": 64, "learning": 20, "recall": 20, "modes": 12}.items():
            rows = {"x": random.uniform(-1, 1, (90, width)).astype("f")}
            # A fault, a range that only the last result leaves, and a guard.
            rows["x"][[70, 75], -1] = np.nan, 1e7
            rows |= {"dt": np.full((90, 1), 0.001, "f")} if name == "checks" else {}
            apps.append(App(self.folder / name, APPS / f"{name}.toml", rows))
            apps[-1].add_extremes(ticks=90)
        self.check(apps + rare_apps(self.folder))

    def test_the_bound_is_near_the_longest_tick(self) -> None:
        apps = [App(self.folder / "demo", "demo", demo_rows(300))]
        if CORPUS.exists():
            for name, keys, rows, flags in corpus(["riann", "gtcrn", "fastenhancer"], ticks=4):
                apps.append(App(self.folder / name, CORPUS / keys["model"], rows, flags))
            for precision, (name, keys, rows, flags) in zip(
                ("f16", "int8"), corpus(["silero", "dtln1"], ticks=4), strict=True
            ):
                apps.append(
                    App(
                        self.folder / name, CORPUS / keys["model"], rows, [*flags, f"--precision={precision}"]
                    )
                )
        else:
            print(f"No corpus in {CORPUS}: only the demo is checked.")
        for app in apps:
            app.add_extremes()
        firmware = self.check(apps, is_tight=True)
        # All of their code together fits in what one of them may have.
        self.assertLessEqual(firmware.flash_bytes - sum(app.report["weight_bytes"] for app in apps), 96 << 10)
        self.assertLessEqual(max(apps[0].runs[0].instructions), DEMO_INSTRUCTIONS)

    def test_the_example_finds_its_tilt(self) -> None:
        call(BINARY, "embed", "demo", "-o", self.folder / "app")
        elf = build(ROOT / "tools/thumb/example", self.folder, TICKWELL_APP=self.folder / "app")
        # It prints with core::fmt, whose functions call each other through pointers.
        with self.assertRaisesRegex(RuntimeError, "the stack has no bound"):
            call(BINARY, "embed", "demo", "-o", self.folder / "app", "--elf", elf)
        for board in ("mps2-an386", "mps2-an500"):
            said = call(*(board if word == "mps2-an386" else word for word in QEMU), "-kernel", elf)
            # Half of 30 degrees, about x.
            np.testing.assert_allclose(
                json.loads(said.removeprefix("orientation")), [0.966, 0.259, 0, 0], atol=0.005
            )

    def test_what_cannot_be_embedded_is_refused_and_other_files_are_kept(self) -> None:
        signature = "(float[1, 5, 4] boxes, float[1, 1, 5] scores) => (int64[?, 3] kept)"
        body = "most = Constant<value = int64[1] {2}>() kept = NonMaxSuppression(boxes, scores, most)"
        with self.assertRaisesRegex(
            RuntimeError, "cannot run on a microcontroller: it does non-maximum suppression"
        ):
            call(BINARY, "embed", model(self.folder / "boxes.onnx", signature, body), "-o", self.folder)
        (self.folder / "app.rs").write_text("mine")
        with self.assertRaisesRegex(RuntimeError, "that tickwell did not write"):
            call(BINARY, "embed", "demo", "-o", self.folder)
        self.assertEqual((self.folder / "app.rs").read_text(), "mine")
