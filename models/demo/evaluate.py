"""Scores the head tracker on BROAD recordings, beside a fixed-gain complementary filter.

The score is the root mean square of the inclination error over the rows marked as movement that
have a reference. Exits with 1 unless every recording scores under its limit.
"""

import argparse
import subprocess
from pathlib import Path

import broad
import numpy as np
import quaternion
from estimators import SHIPPED_MODEL, Tracker, complementary_up, run_tickwell
from quaternion import Array

# In degrees: a little over what the shipped model scores, and for any other recording.
LIMITS = {
    "02_undisturbed_slow_rotation_B": 0.40,
    "07_undisturbed_fast_rotation_B": 1.04,
    "15_undisturbed_fast_translation_A": 0.55,
}
OTHER_LIMIT = 3.0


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
    parser.add_argument(
        "folders", type=Path, nargs="+", help="folders of recordings as .csv files; see broad.py"
    )
    runtime = parser.add_mutually_exclusive_group()
    runtime.add_argument("--model", type=Path, default=SHIPPED_MODEL, help="run this file on ONNX Runtime")
    runtime.add_argument("--tickwell", metavar="BINARY", help="run the demo that is built into this binary")
    args = parser.parse_args()
    paths = []
    for folder in args.folders:
        if not (found := sorted(folder.glob("*.csv"))):
            parser.error(f"{folder} is not a folder with .csv files")
        paths += found

    print(f"{'inclination RMSE, degrees':<36}{'model':>8}{'limit':>8}{'complementary':>15}")
    failed = []
    for path in paths:
        try:
            ours, plain = score(path, args.model, args.tickwell)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            raise SystemExit(f"error: cannot score {path.name}: {error}") from error
        limit = LIMITS.get(path.stem, OTHER_LIMIT)
        print(f"{path.stem:<36}{ours:>8.2f}{limit:>8.2f}{plain:>15.2f}", flush=True)
        # Written so that a score of nan fails too.
        if not ours < limit:
            failed.append(path.stem)
    if failed:
        raise SystemExit(f"error: not under the limit: {', '.join(failed)}")


if __name__ == "__main__":
    main()
