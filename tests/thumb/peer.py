"""Counts a tick's instructions on QEMU's Cortex-M4, for tickwell and for the C that emx-onnx-cgen generates.

    (source tests/cortex-m/toolchain && python tests/thumb/peer.py [--alone] [demo] [MODEL...])

It needs arm-none-eabi-gcc with newlib, emx-onnx-cgen, and the corpus in $TICKWELL_SHARED.
"""

import argparse
import math
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from board import CORPUS, DTYPES, QEMU, ROOT, App, call, corpus, demo_rows, run_on_board

CORE = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]
# QEMU's loader sets up the data, so there is no start-up code.
LINK = [
    "-nostartfiles",
    "--specs=nosys.specs",
    "-Wl,-e,reset,--gc-sections,--section-start=.vectors=0,-Ttext=0x400,-Tdata=0x21000000,-u,vectors",
]
# With an instruction every 4 ns, the timer lasts for the largest model.
INSTRUCTIONS_PER_COUNT = 10
TOLERANCE = 1e-3


def peer(folder: Path, path: Path, app: App, constants: dict[str, int]) -> int:
    """The median instructions of the model's function alone, on the app's rows, with state fed back."""
    model, run = onnx.load(path), app.runs[0]
    weights = {weight.name for weight in model.graph.initializer}
    ports = {port["name"]: port for kind in ("inputs", "outputs", "state") for port in app.ports[kind]}
    ports |= {port["fed_by"]: port for port in app.ports["state"]}
    taken = [port for port in model.graph.input if port.name not in weights]
    for port in taken:
        for axis, length in zip(
            port.type.tensor_type.shape.dim, ports.get(port.name, {}).get("shape", []), strict=False
        ):
            axis.dim_value = length
    onnx.save(model, folder / "model.onnx")
    inline = ["--large-weight-threshold=0", "--large-temp-threshold=0"]
    call(
        Path(sys.executable).with_name("emx-onnx-cgen"),
        "compile",
        "model.onnx",
        "model.c",
        "--model-name=model",
        *inline,
        cwd=folder,
    )

    names = {port.name: f"port_{at}" for at, port in enumerate([*taken, *model.graph.output])}
    lines = [
        "void model();",
        f"#define TICKS {len(run.instructions)}",
        f"#define STEP model({', '.join(names.values())})",
    ]
    for name, variable in names.items():
        size = math.prod(ports[name]["shape"]) if name in ports else 1
        lines.append(
            f"static int64_t {variable}[] = {{{constants[name]}}};"
            if name in constants
            else f"static float {variable}[{size}];"
        )
    lines += [
        "#define TAKE_INPUTS " + "; ".join(f"TAKE({names[name]})" for name in run.rows),
        "#define GIVE_OUTPUTS " + "; ".join(f"GIVE({names[name]})" for name in run.outputs),
        "#define FEED_STATE "
        + "; ".join(f"FEED({names[port['name']]}, {names[port['fed_by']]})" for port in app.ports["state"]),
    ]
    (folder / "ports.h").write_text("\n".join(lines) + "\n")
    (folder / "in.bin").write_bytes(
        b"".join(
            x[tick].astype("f").tobytes() for tick in range(len(run.instructions)) for x in run.rows.values()
        )
    )
    call(
        "arm-none-eabi-gcc",
        "-O2",
        *CORE,
        "-I.",
        Path(__file__).with_name("peer.c"),
        "model.c",
        *LINK,
        "-lm",
        "-o",
        "peer.elf",
        cwd=folder,
    )
    call(*QEMU[:-1], "shift=2", "-kernel", "peer.elf", cwd=folder)
    layout = [("", "<u4"), *((name, DTYPES["f32"], x.shape[1:]) for name, x in run.outputs.items())]
    table = np.fromfile(folder / "out.bin", np.dtype(layout))
    for name, ours in run.outputs.items():
        if not np.abs(table[name] - ours).max() <= TOLERANCE * np.abs(ours).max():
            raise RuntimeError(f"its `{name}` is not tickwell's")
    return round(INSTRUCTIONS_PER_COUNT * float(np.median(table["f0"])))


def measure(
    name: str, target: str | Path, model: Path, keys: Any, rows: Any, flags: list[str], is_alone: bool
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        app = App(folder / "app", target, rows, flags)
        if "pixels" not in keys:
            app.add_extremes()
        firmware = run_on_board(folder, [app])
        if differences := app.differences():
            sys.exit(f"{name}: {differences} differ from this machine's")
        ours, bound = round(statistics.median(app.runs[0].instructions)), app.report["bound"]["instructions"]
        try:
            theirs = 0 if is_alone else peer(folder, model, app, keys.get("constants", {}))
        except RuntimeError as error:
            print(f"{name}: emx-onnx-cgen fails: {str(error)[-400:]}", file=sys.stderr)
            theirs = 0
    cells = [f"{theirs:,}", f"{ours:,}", f"{theirs / ours:.2f}×"] if theirs else ["", f"{ours:,}", ""]
    sizes = [
        firmware.flash_bytes - app.report["weight_bytes"],
        app.report["weight_bytes"],
        app.report["memory_bytes"],
    ]
    cells += [
        f"{bound / app.most_instructions():.3f}",
        *(f"{size / 1024:,.0f}" for size in sizes),
        f"{firmware.stack_bound:,}",
    ]
    print("|", " | ".join([name, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", help="names in the corpus, or `demo` [default: all]")
    parser.add_argument("--alone", action="store_true", help="leave the peer out")
    arguments = parser.parse_args()
    print("| Model | Peer | tickwell | Ratio | Bound / longest | Code | Weights | RAM | Stack |")
    if "demo" in arguments.models or not arguments.models:
        measure("demo", "demo", ROOT / "models/apps/demo/head.onnx", {}, demo_rows(200), [], arguments.alone)
    for name, keys, rows, flags in corpus(arguments.models, ticks=3):
        measure(name, CORPUS / keys["model"], CORPUS / keys["model"], keys, rows, flags, arguments.alone)


if __name__ == "__main__":
    main()
