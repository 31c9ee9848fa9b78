"""Runs apps on QEMU's Cortex-M4 and on this machine, and counts the instructions of each tick on the first.

TICKWELL_BIN names the command (target/release/tickwell). It needs what tests/cortex-m/toolchain provides.
"""

import io
import json
import os
import struct
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("TICKWELL_BIN", str(ROOT / "target/release/tickwell"))
CORPUS = Path(os.environ.get("TICKWELL_SHARED", ROOT.parent / "shared")) / "corpus"
TARGET = "thumbv7em-none-eabihf"
# An instruction takes 2⁶ ns, and the timer counts at 25 MHz.
QEMU = [
    "qemu-system-arm",
    "-M",
    "mps2-an386",
    "-nographic",
    "-nic",
    "none",
    "-semihosting",
    "-icount",
    "shift=6",
]
COUNTS_PER_INSTRUCTION = 1.6
DTYPES = {
    "f16": "<f2",
    "f32": "<f4",
    "f64": "<f8",
    "u8": "u1",
    "i8": "i1",
    "i32": "<i4",
    "i64": "<i8",
    "bool": "?",
}

Arrays = dict[str, np.ndarray[Any, Any]]


def call(*command: str | Path, **keys: Any) -> str:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1800, **keys
    )
    if done.returncode:
        raise RuntimeError(
            f"{' '.join(map(str, command))} failed:\n{done.stdout[-500:]}{done.stderr[-4000:]}"
        )
    return str(done.stdout)


@dataclass
class Run:
    """Rows for an app, and what the board makes of them."""

    rows: Arrays
    times_ns: Sequence[int] | None = None
    # Of the actuators that it drives, if it does.
    timeout_ns: int = 0
    outputs: Arrays = field(default_factory=dict)
    instructions: list[int] = field(default_factory=list)
    rejected: int = 0


class App:
    """A bundle, and its source for a firmware."""

    def __init__(self, folder: Path, target: str | Path, rows: Arrays, flags: Sequence[str] = ()) -> None:
        self.folder, self.bundle, self.recording = folder, folder / "app.bundle", folder / "in.npz"
        folder.mkdir(exist_ok=True)
        np.savez(self.recording, allow_pickle=False, **rows)
        call(BINARY, "compile", target, *flags, "--input", self.recording, "-o", self.bundle)
        self.ports = json.loads(call(BINARY, "inspect", self.bundle, "--json"))
        self.report = self.embed()
        self.runs = [Run(rows)]

    def embed(self, *flags: str | Path) -> Any:
        return json.loads(call(BINARY, "embed", self.bundle, "-o", self.folder, "--json", *flags))

    def differences(self) -> list[str]:
        """The outputs of the first run whose bits are not the workstation's."""
        path = self.folder / "out.npz"
        call(BINARY, "run", self.bundle, "--input", self.recording, "--output", path, "--pace=max", "--json")
        wanted = np.load(path)
        return [name for name, got in self.runs[0].outputs.items() if got.tobytes() != wanted[name].tobytes()]

    def most_instructions(self) -> int:
        return max(max(run.instructions) for run in self.runs)

    def add_extremes(self, ticks: int = 1) -> None:
        """Adds a run that drives actuators, with `ticks` good samples and then huge, tiny and bad ones."""
        rows, random = self.runs[0].rows, np.random.default_rng(0)
        good = [{name: x[tick % len(x)] for name, x in rows.items()} for tick in range(ticks)]
        last = self.ports["inputs"][-1]["name"]
        samples = list(good)
        for scale in (0, 1e-42, 1e-20, 1e4, 1e18, 3e38):
            spread = {
                name: scale * random.uniform(-1, 1, x.shape)
                for name, x in good[0].items()
                if x.dtype.kind == "f"
            }
            samples += [good[0] | spread, good[0]]
        if good[0][last].dtype.kind == "f":
            for value in (np.nan, 3e38):
                samples.append(
                    good[0] | {last: np.append(good[0][last].flat[:-1], value).reshape(good[0][last].shape)}
                )
        with np.errstate(over="ignore"):
            stacked = {
                name: np.stack([sample[name] for sample in samples]).astype(x.dtype)
                for name, x in rows.items()
            }
        # Each is late, so the state starts again from rest. Where `dt` is 0, the step works it out.
        stacked |= {"dt": 0 * stacked["dt"]} if "dt" in stacked else {}
        self.runs.append(Run(stacked, [7_654_321 * tick for tick in range(len(samples))], timeout_ns=1))

    def write(self, run: Run, out: io.BytesIO) -> None:
        ticks = len(next(iter(run.rows.values())))
        out.write(struct.pack("<QQ", ticks, run.timeout_ns))
        for tick, time_ns in enumerate(
            run.times_ns or [(self.ports["period_ns"] or 1) * tick for tick in range(ticks)]
        ):
            out.write(struct.pack("<Q", time_ns))
            for port in self.ports["inputs"]:
                out.write(run.rows[port["name"]][tick].astype(DTYPES[port["dtype"]]).tobytes())

    def read(self, run: Run, results: io.BytesIO) -> None:
        ports = [
            (port["name"], DTYPES[port["dtype"]], tuple(port["shape"])) for port in self.ports["outputs"]
        ]
        layout, ticks = np.dtype([("", "<u4", 2), *ports]), len(next(iter(run.rows.values())))
        table = np.frombuffer(results.read(layout.itemsize * ticks), layout)
        run.outputs = {name: table[name] for name, _, _ in ports}
        run.instructions = [round(count / COUNTS_PER_INSTRUCTION) for count in table["f0"][:, 0].tolist()]
        run.rejected = int(table["f0"][:, 1].sum())


def build(package: Path, folder: Path, **variables: Path) -> Path:
    """Gives a firmware's ELF file. Cargo runs in `folder`, where no settings for the host apply."""
    flags = ["--release", "--locked", "--target", TARGET, "--target-dir", str(ROOT / "target/cortex-m")]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    flags += ["--manifest-path", str(package / "Cargo.toml")]
    # No workspace has these packages. Clippy changes the code that it compiles, so it does not build them.
    call("cargo", "clippy", *flags, "--", "-Dwarnings", cwd=folder, env=environment)
    said = call(
        "cargo", "build", *flags, "--message-format=json-render-diagnostics", cwd=folder, env=environment
    )
    [built] = [path for line in said.splitlines() if (path := json.loads(line).get("executable"))]
    (folder / "firmware.elf").write_bytes(Path(built).read_bytes())
    return folder / "firmware.elf"


@dataclass
class Firmware:
    flash_bytes: int
    # By painting it, and by the command's bound.
    stack_used: int
    stack_bound: int


def run_on_board(folder: Path, apps: Sequence[App]) -> Firmware:
    """Does every run of every app in one firmware. The apps' folders lie in `folder`."""
    (folder / "apps.rs").write_text(f"apps!({' '.join(app.folder.name for app in apps)});")
    elf, rows = build(ROOT / "tests/thumb/runner", folder, TICKWELL_APPS=folder), io.BytesIO()
    for app in apps:
        rows.write(struct.pack("<Q", len(app.runs)))
        for run in app.runs:
            app.write(run, rows)
    (folder / "in.bin").write_bytes(rows.getvalue())
    call(*QEMU, "-kernel", elf, cwd=folder)
    results = io.BytesIO((folder / "out.bin").read_bytes())
    for app in apps:
        for run in app.runs:
            app.read(run, results)
    [stack_used] = struct.unpack("<I", results.read())
    return Firmware(loaded_bytes(elf.read_bytes()), stack_used, apps[0].embed("--elf", elf)["stack_bytes"])


def loaded_bytes(elf: bytes) -> int:
    """What an ELF file puts in flash."""
    start, count = struct.unpack_from("<I", elf, 28)[0], struct.unpack_from("<H", elf, 44)[0]
    segments = struct.iter_unpack("<8I", elf[start : start + 32 * count])
    return sum(size for kind, _, _, _, size, *_ in segments if kind == 1)


def demo_rows(ticks: int) -> Arrays:
    """An IMU that sways."""
    phases = np.arange(ticks)[:, None] * [0.011, 0.017, 0.023]
    accel, gyro = [0, 0, 9.81] + np.sin(phases), np.cos(phases)
    return {"accel": accel.astype("f"), "gyro": gyro.astype("f"), "dt": np.full((ticks, 1), 0.001, "f")}


def corpus(names: Sequence[str], ticks: int) -> Iterator[tuple[str, Any, Arrays, list[str]]]:
    """The name, keys, rows and flags of these published models, or of all."""
    for listing in ("cases.json", "vision.json", "quantised.json"):
        for name, keys in json.loads((CORPUS / listing).read_text()).items():
            if names and name not in names:
                continue
            flags = [f"--state={port}={source}" for port, source in keys.get("state", {}).items()]
            flags += [
                f"--shape={port}={'x'.join(map(str, shape))}"
                for port, shape in keys.get("shapes", {}).items()
            ]
            flags += [f"--const={port}={value}" for port, value in keys.get("constants", {}).items()]
            if "pixels" in keys:
                [port] = json.loads(call(BINARY, "inspect", CORPUS / keys["model"], "--json"))["inputs"]
                rows = {
                    port["name"]: np.random.default_rng(0)
                    .uniform(keys["pixels"][0], keys["pixels"][1], [1, *port["shape"]])
                    .astype("f")
                }
            else:
                rows = {port: x[:ticks] for port, x in np.load(CORPUS / f"golden/{name}.in.npz").items()}
            yield name, keys, rows, flags
