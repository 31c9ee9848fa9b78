"""Turns a BROAD recording, as CSV, into an input file for `tickwell run`.

The CSV has a header and the columns t (s), ax, ay, az (m/s^2), gx, gy, gz (rad/s), the reference
qw, qx, qy, qz (nan where the cameras lost the sensor) and movement (1 on the rows to score).
"""

import argparse
import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from quaternion import Array

COLUMNS = ["t", "ax", "ay", "az", "gx", "gy", "gz", "qw", "qx", "qy", "qz", "movement"]


@dataclass(frozen=True)
class Recording:
    """One row a sample."""

    accel: Array
    gyro: Array
    dt: Array
    reference: Array
    movement: Array

    def demo_inputs(self) -> dict[str, Array]:
        inputs = {"accel": self.accel, "gyro": self.gyro, "dt": self.dt}
        return {name: array.astype(np.float32) for name, array in inputs.items()}

    def riann_inputs(self) -> dict[str, Array]:
        return {"input": np.hstack([self.accel, self.gyro, self.dt]).astype(np.float32).reshape(-1, 1, 1, 7)}


def read(path: Path) -> Recording:
    """Raises OSError, or a ValueError that names the file."""
    try:
        table = read_table(path)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from error
    steps = np.diff(table[:, :1], axis=0)
    return Recording(
        table[:, 1:4], table[:, 4:7], np.vstack([steps[:1], steps]), table[:, 7:11], table[:, 11]
    )


def read_table(path: Path) -> Array:
    """The numbers, in the order of COLUMNS."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = csv.reader(file)
        header = [name.strip() for name in next(lines, [])]
        if missing := [name for name in COLUMNS if name not in header]:
            raise ValueError(f"the first line must name the columns, and lacks {', '.join(missing)}")
        order, rows = [header.index(name) for name in COLUMNS], []
        for fields in filter(None, lines):
            try:
                rows.append([float(fields[index]) for index in order])
            except (IndexError, ValueError):
                raise ValueError(f"line {lines.line_num} must hold a number in every column") from None
    table = np.array(rows)
    if len(table) < 2 or not np.all(np.diff(table[:, 0]) >= 0):
        raise ValueError("there must be at least two rows, in the order of t")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, help="the .csv file to read")
    parser.add_argument("output", type=Path, help="the .npz file to write")
    parser.add_argument("--model", choices=["demo", "riann"], default="demo", help="whose inputs to write")
    args = parser.parse_args()
    if args.output.suffix != ".npz":
        parser.error(f"the output's name must end in .npz: {args.output}")
    try:
        recording = read(args.recording)
        inputs = recording.demo_inputs() if args.model == "demo" else recording.riann_inputs()
        np.savez(args.output, allow_pickle=False, **inputs)
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from error
    print(f"{args.output}: {len(recording.dt)} rows at {1 / np.mean(recording.dt):.1f} Hz")


if __name__ == "__main__":
    main()
