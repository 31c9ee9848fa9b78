"""The C library installed, moved, found by CMake and pkg-config, and run under the sanitizers.

It needs cc, c++, cmake and pkg-config. TICKWELL_BIN names the command, which lies beside the libraries.
"""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

HERE = Path(__file__).resolve().parent
LIBRARY = HERE.parents[1] / "runtime/c"
BINARY = Path(os.environ.get("TICKWELL_BIN", HERE.parents[1] / "target/release/tickwell")).resolve()
STRICT = "-Wall -Wextra -Wpedantic -Werror"
SANITIZED = f"{STRICT} -g -fsanitize=address,undefined -fno-sanitize-recover=all"
SHARED = '$(pkg-config --cflags --libs tickwell) -Wl,-rpath,"$PWD/prefix/lib"'

TYPES = {"U8": "uint8", "I64": "int64", "I8": "int8", "F64": "double", "BOOL": "bool", "F16": "float16"}
TYPES |= {"I32": "int32", "F32": "float"}
MODELS = {
    "sum": """(float[1, 3] x, float[1, 3] h0) => (float[1, 3] y, float[1, 3] hn) {
        hn = Add(h0, x)
        y = Identity(hn)
    }""",
    "types": "({}) => ({}) {{ {} }}".format(
        ", ".join(f"{kind}[3] {name}" for name, kind in TYPES.items()),
        ", ".join(f"{kind}[3] is_{name}" for name, kind in TYPES.items()),
        " ".join(f"is_{name} = Identity({name})" for name in TYPES),
    ),
}
MANIFESTS = {
    "sum": """
        model.sum = { file = "sum.onnx", state = { h0 = "hn" } }
        tick.rate_hz = 500
        input.x.columns = ["a", "b", "c"]
        output.y.safe = -1
        fault.escalate = { after = 2, action = "stop" }
        store.interval = "1ms"
    """,
    "types": 'model.types = { file = "types.onnx", state = {} }',
    "tasks": """
        name = "tasks"
        tick.rate_hz = 500
        task.planner = { rate_hz = 50, budget = "4ms", inputs = ["goal"], runs = ["target"], safe.target = 0 }
        input.goal.shape = [1]
        stage.target = { kind = "scale", from = "goal", multiply = 0.5 }
        output.command.from = "target"
    """,
}
# How the header spells the types in the library's signatures.
SPELLINGS = {
    "Option<&App>": "const tickwell_app *",
    "Option<&mut App>": "tickwell_app *",
    "Option<Box<App>>": "tickwell_app *",
    "Option<&Described>": "const tickwell_port *",
    "Text": "const char *",
    "*const c_char": "const char *",
    "*const c_void": "const void *",
    "*mut c_void": "void *",
    "c_int": "int",
    "usize": "size_t",
    "u64": "uint64_t",
    "bool": "bool",
}


class Installed(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.shell(f'"{LIBRARY}/install" staged "{BINARY.parent}" && mv staged prefix')
        for name, graph in MODELS.items():
            model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {name} {graph}')
            onnx.save(model, cls.folder / f"{name}.onnx")
        for name, text in MANIFESTS.items():
            (cls.folder / f"{name}.toml").write_text(text)
            cls.shell(f"tickwell compile {name}.toml -o {name}.bundle")
        cls.shell("tickwell compile demo -o demo.bundle")
        cls.shell(f'tickwell compile "{LIBRARY}/examples/joint.toml" -o joint.bundle')

    @classmethod
    def shell(cls, line):
        environment = {
            "PKG_CONFIG_PATH": "prefix/lib/pkgconfig",
            "PATH": f"{BINARY.parent}:{os.environ['PATH']}",
        }
        done = subprocess.run(
            line, shell=True, cwd=cls.folder, env=os.environ | environment, capture_output=True, text=True
        )
        assert done.returncode == 0, line + "\n" + done.stdout + done.stderr
        return done.stdout

    def test_the_examples_build_with_cmake_and_give_the_commands_bits(self):
        flags = f'CFLAGS="{SANITIZED}" CXXFLAGS="{SANITIZED}" CMAKE_PREFIX_PATH="$PWD/prefix"'
        self.shell(f'{flags} cmake -S "{LIBRARY}/examples" -B build && cmake --build build')
        self.assertNotIn("libtickwell", self.shell("ldd build/head"))
        self.assertIn("prefix/lib/libtickwell.so.0", self.shell("ldd build/controller"))

        rows = {"accel": np.tile(np.float32([0, 4.905, 8.496]), (2000, 1)), "gyro": np.zeros((2000, 3), "f")}
        np.savez(self.folder / "in.npz", **rows)
        self.shell("tickwell run demo.bundle --input in.npz --rate 1000 --output out.npz")
        wanted = np.load(self.folder / "out.npz")["orientation"]
        for start in 0, 1000:
            first, last = self.shell("build/head demo.bundle head.store").splitlines()
            self.assertEqual(first, f"starting at tick {start}")
            self.assertEqual(np.float32(last.split()[1:]).tobytes(), wanted[start + 999].tobytes())

        modes = re.findall(r"s: (\w+)", self.shell("build/controller joint.bundle"))
        self.assertEqual(modes, ["ramping_in", "running", "stopped"])

    def test_every_call_from_c(self):
        self.shell(f'cc -std=c99 {SANITIZED} "{HERE}/calls.c" {SHARED} -o calls && ./calls')

    def test_every_call_from_cpp(self):
        self.shell(f'c++ -std=c++17 {SANITIZED} "{HERE}/wrapper.cpp" {SHARED} -o wrapper && ./wrapper')

    def test_a_step_allocates_nothing(self):
        static = "$(pkg-config --cflags --static --libs tickwell | sed s/-ltickwell/-l:libtickwell.a/)"
        for number, linking in enumerate([SHARED, static]):
            self.shell(f'cc -std=c11 {STRICT} "{HERE}/allocations.c" {linking} -o allocations')
            for name, rejections in ("sum", 30), ("demo", 30), ("tasks", 0), ("joint", 30):
                printed = self.shell(f"./allocations {name}.bundle {name}-{number}.store")
                opening, stepping, rejected = map(int, printed.split())
                self.assertGreater(opening, 10, "the library's calls are not being counted")
                self.assertEqual((stepping, rejected), (0, rejections), name)

    def test_the_header_declares_what_the_library_exports(self):
        header = re.sub(r"/\*.*?\*/", "", (self.folder / "prefix/include/tickwell.h").read_text(), flags=re.S)
        declared = set(re.findall(r"(tickwell_\w+)\(", header))
        self.assertEqual(declared, set(self.shell("nm -Dj --defined-only prefix/lib/libtickwell.so").split()))

        source = (LIBRARY / "src/lib.rs").read_text()
        functions = re.findall(r'extern "C" fn (\w+)\((.*?)\) -> (.*?) \{', source, re.S)
        self.assertEqual(declared, {name for name, _, _ in functions})
        lines = ["#include <tickwell.h>"]
        for name, parameters, result in functions:
            types = [SPELLINGS[kind] for kind in re.findall(r": ([^,]+)", parameters)]
            lines.append(f"{SPELLINGS[result]} {name}({', '.join(types) or 'void'});")
        (self.folder / "again.c").write_text("\n".join(lines) + "\n")
        self.shell(f"cc {STRICT} -fsyntax-only -Iprefix/include again.c")

    def test_the_libraries_have_no_compiler_inside(self):
        for name in "libtickwell.a", "libtickwell.so":
            content = (self.folder / "prefix/lib" / name).read_bytes()
            crates = [
                crate for crate in (b"tickwell_plan", b"tickwell_models", b"tract_core") if crate in content
            ]
            self.assertEqual(crates, [b"tickwell_plan"])


if __name__ == "__main__":
    unittest.main()
