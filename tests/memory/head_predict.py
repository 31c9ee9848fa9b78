"""Scores head-predict on recordings: against extrapolation, after a restart, and after a long rest."""

import argparse
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import CORPUS, ROOT, Array, run, tickwell
from restart_plot import Panel, plot
from scipy.spatial.transform import Rotation

APP = ROOT / "models/apps/head-predict"
AHEAD = 6
RESTARTS = 16
# How long a restart is followed, and how much of that is scored.
FOLLOWED_S, SCORED_S = 4.0, 2.0
REST_CHUNK = 1_000_000


@dataclass(frozen=True)
class Recording:
    path: Path
    time: Array
    gyro: Array
    moving: Array

    @property
    def dt(self) -> Array:
        steps = np.diff(self.time)
        return np.concatenate([steps[:1], steps])[:, None]

    def inputs(self, start: int = 0, end: int | None = None) -> dict[str, Array]:
        return {"gyro": self.gyro[start:end], "dt": self.dt[start:end]}

    def truth(self) -> Array:
        """The gyroscope's own next samples, composed. The last rows have none."""
        turns = Rotation.from_rotvec(self.gyro * self.dt)
        count, total = len(turns) - AHEAD, Rotation.identity(len(turns) - AHEAD)
        for ahead in range(1, AHEAD + 1):
            total = total * turns[ahead : ahead + count]
        return np.vstack([total.as_rotvec(), np.full((AHEAD, 3), np.nan)])


def broad(path: Path) -> Recording:
    table = np.genfromtxt(path, delimiter=",", names=True)
    gyro = np.column_stack([table["gx"], table["gy"], table["gz"]])
    return Recording(path, table["t"], gyro, table["movement"] == 1)


def fusion(path: Path) -> Recording:
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    gyro = np.radians(table[:, 1:4])
    return Recording(path, table[:, 0], gyro, np.linalg.norm(gyro, axis=1) > 0.1)


def degrees(errors: Array, axis: int | None = None) -> Array:
    """The RMS length of error vectors."""
    return np.asarray(np.degrees(np.sqrt(np.nanmean(np.sum(errors**2, axis=-1), axis=axis))))


def accuracy(folder: Path, recording: Recording) -> tuple[float, float, float]:
    """The app on the file as it is, constant velocity, and constant acceleration."""
    tickwell(folder, "run", APP, "--input", recording.path, "--output", "out.csv")
    if not (folder / "out.csv").read_text().startswith("t,rx,ry,rz\n"):
        raise SystemExit("error: the output's columns are not t,rx,ry,rz")
    given = np.loadtxt(folder / "out.csv", delimiter=",", skiprows=1)[:, 1:]
    step, gyro, truth = np.median(recording.dt), recording.gyro, recording.truth()
    steady = AHEAD * step * gyro
    rising = steady + AHEAD * (AHEAD + 1) / 2 * step * np.diff(gyro, axis=0, prepend=gyro[:1])
    ours, velocity, acceleration = (degrees((g - truth)[recording.moving]) for g in (given, steady, rising))
    return float(ours), float(velocity), float(acceleration)


def restarts(folder: Path, recording: Recording) -> Panel:
    """Stops the app in mid-motion, and starts it again on the next sample, with its store and without."""
    moving, truth = np.flatnonzero(recording.moving), recording.truth()
    step = float(np.median(recording.dt))
    length = round(FOLLOWED_S / step)
    whole = run(folder, APP, recording.inputs())[0]["rotation"]
    warm, cold, done = [], [], 0
    for start in np.linspace(moving[0] + 4 * length, moving[-1] - length, RESTARTS).astype(int):
        run(folder, APP, recording.inputs(done, start), "--store", "so-far")
        shutil.copy(folder / "so-far", folder / "copy")
        done, span, inputs = start, slice(start, start + length), recording.inputs(start, start + length)
        resumed = run(folder, APP, inputs, "--store", "copy")[0]["rotation"]
        if not np.array_equal(resumed, whole[span]):
            raise SystemExit(f"error: a restart at row {start} differs from the unbroken run")
        warm.append(resumed - truth[span])
        cold.append(run(folder, APP, inputs)[0]["rotation"] - truth[span])
    scored = [float(degrees(np.array(errors)[:, : round(SCORED_S / step)])) for errors in (warm, cold)]
    print(f"  first {SCORED_S:.0f} s: {scored[0]:.3f}° resumed, {scored[1]:.3f}° from a cold start")
    bins, width = int(FOLLOWED_S * 5), length // int(FOLLOWED_S * 5)

    def curve(errors: list[Array]) -> list[float]:
        binned = np.array(errors)[:, : bins * width].reshape(RESTARTS, bins, width, 3).swapaxes(0, 1)
        return [float(value) for value in degrees(binned.reshape(bins, -1, 3), axis=1)]

    return Panel(recording.path.stem.replace("_", " "), FOLLOWED_S, curve(warm), curve(cold))


def after_rest(folder: Path, recording: Recording, ticks: int) -> bool:
    """Puts the recording's own stillness, over and over, between its first and its second wearing."""
    first = int(np.flatnonzero(recording.moving)[0])
    still = recording.gyro[: first // 2]
    rest = {"gyro": np.resize(still, (REST_CHUNK, 3)), "dt": np.full((REST_CHUNK, 1), recording.dt.mean())}
    onset = slice(first, first + round(SCORED_S / float(recording.dt.mean())))
    scores = []
    for chunks in (0, ticks // REST_CHUNK):
        store = f"rested-{chunks}"
        run(folder, APP, recording.inputs(), "--store", store)
        for _ in range(chunks):
            run(folder, APP, rest, "--store", store)
        errors = run(folder, APP, recording.inputs(), "--store", store)[0]["rotation"] - recording.truth()
        scores.append((float(degrees(errors[recording.moving])), float(degrees(errors[onset]))))
        whole, early = scores[-1]
        print(f"  after {chunks * REST_CHUNK} ticks of rest: {whole:.3f}°, and {early:.3f}° at onset")
    return all(rested <= 1.02 * fresh for fresh, rested in zip(*scores, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rest", type=int, default=10_000_000, help="ticks of rest, in whole millions")
    parser.add_argument("--plot", type=Path, help="write the restart plot to this SVG file")
    args = parser.parse_args()
    paths = sorted((CORPUS / "data/broad").glob("*.csv"))
    if not paths:
        raise SystemExit(f"error: no BROAD recordings in {CORPUS}; set TICKWELL_SHARED")
    panels, is_met = [], True
    for recording in [*map(broad, paths), fusion(CORPUS / "data/xio_fusion/sensor_data.csv")]:
        with tempfile.TemporaryDirectory() as name:
            ours, velocity, acceleration = accuracy(Path(name), recording)
            print(f"{recording.path.name}: {ours:.3f}°, which is {ours / velocity:.0%} of", end=" ")
            print(f"constant velocity's {velocity:.3f}°; constant acceleration {acceleration:.3f}°")
            is_met &= ours < velocity
            if recording.path in paths:
                is_met &= ours <= 0.35 * velocity and ours < acceleration
                panels.append(restarts(Path(name), recording))
            if recording.path == paths[0]:
                is_met &= after_rest(Path(name), recording, args.rest)
    if args.plot:
        args.plot.write_text(plot(panels))
    if not is_met:
        raise SystemExit("error: head-predict is less accurate than it should be")


if __name__ == "__main__":
    main()
