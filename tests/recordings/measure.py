"""What a CSV file adds to each row of a replay, and whether a longer recording takes more memory.

    python tests/recordings/measure.py target/release/tickwell [--rows N]

The app only hands its inputs back, and the same rows from an .npz file are the peer. Fails if memory grows.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, save

IMU = """[model.echo]
file = "imu.onnx"
[input.accel]
quantity = "acceleration"
[input.gyro]
quantity = "angular_rate"
[input.dt]
quantity = "dt"
"""
ROUNDS = 5
# Buffers fill at different moments from run to run.
SLACK_KB = 1024


def write_model(path: Path, inputs: dict[str, int]) -> None:
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [size]) for name, size in inputs.items()]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [sum(inputs.values())])
    graph = helper.make_graph([helper.make_node("Concat", [*inputs], ["y"], axis=0)], "echo", ports, [output])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def write_recordings(folder: Path, name: str, rows: int) -> None:
    values = np.random.default_rng(0).normal([0, 0, 9.8, 0, 0, 0], 1, (rows, 6)).astype(np.float32)
    table = np.column_stack([np.arange(rows) * 0.005, values])
    formats = ["%.3f"] + ["%.7g"] * 6
    np.savetxt(folder / f"{name}.csv", table, formats, ",", header="t,ax,ay,az,gx,gy,gz", comments="")
    np.savez(
        folder / f"{name}.npz", accel=values[:, :3], gyro=values[:, 3:], dt=np.full(rows, 0.005, np.float32)
    )
    with wave.open(str(folder / f"{name}.wav"), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(64 * rows))


def seconds(command: list[str], folder: Path) -> tuple[float, float]:
    """The time that it took, and the CPU time of all its threads."""

    def now() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), usage.ru_utime + usage.ru_stime

    before = now()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = now()
    return after[0] - before[0], after[1] - before[1]


def peak_kb(command: list[str], folder: Path) -> int:
    """Read from /proc, since getrusage would count this process's own memory from before the exec."""
    peak = 0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None:
            lines = Path(f"/proc/{child.pid}/status").read_text().splitlines()
            peak = next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), peak)
            time.sleep(0.001)
    if child.returncode != 0:
        sys.exit(f"{' '.join(command)} failed")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tickwell", type=Path)
    parser.add_argument("--rows", type=int, default=300_000, help="a tenth of them must fill the buffers")
    arguments = parser.parse_args()

    def run(app: str, source: str, output: str) -> list[str]:
        return [str(arguments.tickwell.resolve()), "run", *app.split(), "--input", source, "--output", output]

    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), arguments.rows
        write_model(folder / "imu.onnx", {"accel": 3, "gyro": 3, "dt": 1})
        write_model(folder / "block.onnx", {"x": 256})
        write_model(folder / "seven.onnx", {"x": 7})
        (folder / "imu.toml").write_text(IMU)
        write_recordings(folder, "short", rows // 10)
        write_recordings(folder, "long", rows)

        pairs = [("npz", "npz"), ("csv", "npz"), ("csv", "csv")]
        commands = [run("imu.toml", f"long.{source}", f"y.{output}") for source, output in pairs]
        rounds = [[seconds(command, folder) for command in commands] for _ in range(ROUNDS)]
        costs = np.median(rounds, axis=0) * 1e6 / rows
        for (source, output), (wall, cpu), (more_wall, more_cpu) in zip(
            pairs, costs, costs - costs[0], strict=True
        ):
            print(f"{source} to {output}: {wall:.2f} µs ({more_wall:+.2f}), CPU {cpu:.2f} ({more_cpu:+.2f})")

        for app, source, output in [
            ("imu.toml", "{}.csv", "y.csv"),
            ("imu.toml", "{}.npz", "{}.mcap"),
            ("seven.onnx", "{}.mcap", "y.npz"),
            ("block.onnx", "{}.wav", "y.wav"),
        ]:
            short, long = (
                peak_kb(run(app, source.format(n), output.format(n)), folder) for n in ("short", "long")
            )
            print(
                f"{Path(source).suffix} to {Path(output).suffix}: {short} kB, and {long} kB ten times as long"
            )
            if long > short + SLACK_KB:
                sys.exit("memory grows with the recording")


if __name__ == "__main__":
    main()
