"""Scores the head tracker on BROAD recordings, beside a fixed-gain complementary filter.

The score is the root mean square of the inclination error over the rows marked as movement that
have a reference. Exits with 1 unless every recording scores under 2 degrees.
"""

import argparse
import subprocess
from pathlib import Path

import broad
import numpy as np
import quaternion
from estimators import SHIPPED_MODEL, Tracker, complementary_up, run_tickwell
from quaternion import Array

LIMIT_DEGREES = 2.0


def inclination_rmse(up: Array, recording: broad.Recording) -> float:
    scored = (recording.movement == 1) & np.isfinite(recording.reference).all(axis=1)
    if not scored.any():
        raise ValueError("no row has both movement = 1 and a reference")
    errors = quaternion.degrees_between(up[scored], quaternion.up(recording.reference[scored]))
    return float(np.sqrt(np.mean(errors**2)))


def score(path: Path, model: Path, tickwell: str | None) -> tuple[float, float]:
    """The model's error and the complementary filter's, in degrees."""
    recording = broad.read(path)
    samples = recording.accel, recording.gyro, recording.dt
    orientations = (
        run_tickwell(tickwell, recording.demo_inputs()) if tickwell else Tracker(model).run(*samples)
    )
    ours, plain = quaternion.up(orientations), complementary_up(*samples)
    return inclination_rmse(ours, recording), inclination_rmse(plain, recording)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of recordings as .csv files; see broad.py")
    runtime = parser.add_mutually_exclusive_group()
    runtime.add_argument("--model", type=Path, default=SHIPPED_MODEL, help="run this file on ONNX Runtime")
    runtime.add_argument("--tickwell", metavar="BINARY", help="run the demo that is built into this binary")
    args = parser.parse_args()
    paths = sorted(args.folder.glob("*.csv"))
    if not paths:
        parser.error(f"{args.folder} is not a folder with .csv files")

    print(f"{'inclination RMSE, degrees':<36}{'model':>8}{'complementary':>15}")
    failed = []
    for path in paths:
        try:
            ours, plain = score(path, args.model, args.tickwell)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            raise SystemExit(f"error: cannot score {path.name}: {error}") from error
        print(f"{path.stem:<36}{ours:>8.2f}{plain:>15.2f}", flush=True)
        # Written so that a score of nan fails too.
        if not ours < LIMIT_DEGREES:
            failed.append(path.stem)
    if failed:
        raise SystemExit(f"error: not under {LIMIT_DEGREES:g} degrees: {', '.join(failed)}")


if __name__ == "__main__":
    main()
