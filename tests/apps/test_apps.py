"""The apps in models/apps, with their published weights, against plain loops and their makers' results.

TICKWELL_BIN names the binary (target/release/tickwell). TICKWELL_SHARED (../shared) holds the corpus.
"""

import json
import os
import subprocess
import tempfile
import unittest
import wave
from pathlib import Path

import loops
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TICKWELL_BIN", ROOT / "target/release/tickwell")).resolve()
CORPUS = Path(os.environ.get("TICKWELL_SHARED", ROOT.parent / "shared")).resolve() / "corpus"
WEIGHTS = {"silero-vad": "silero_vad", "b2w": "b2w_lstm", "g1": "g1_history"}
SPEECH = CORPUS / "data/speech_ulunas/clean_0174.wav"
NOISY = CORPUS / "data/speech_gtcrn/mix.wav"
BROAD = {"02_undisturbed_slow_rotation_B.csv": 0.63, "07_undisturbed_fast_rotation_B.csv": 1.46}
# Of each output's peak.
TOLERANCE = 1e-4


def weights(app):
    return CORPUS / "models" / WEIGHTS.get(app, app)


def samples(path):
    with wave.open(str(path)) as file:
        assert (file.getframerate(), file.getnchannels(), file.getsampwidth()) == (16000, 1, 2)
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768


def blocks(path, hop):
    audio = samples(path)
    return {"audio": audio[: len(audio) // hop * hop].reshape(-1, hop)}


def table(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)


def imu(time, accel, gyro):
    steps = np.diff(time)
    return {"accel": accel, "gyro": gyro, "dt": np.concatenate([steps[:1], steps])[:, None]}


def gait(joints, ticks=500):
    """Smooth, seeded observation terms of an upright robot."""
    random, time = np.random.default_rng(joints), np.arange(ticks)[:, None] / 50

    def swing(width, reach):
        return reach * np.sin(random.uniform(1, 9, width) * time + random.uniform(0, 7, width))

    return {
        "base_ang_vel": swing(3, 0.3),
        "projected_gravity": swing(3, 0.05) + [0, 0, -1],
        "velocity_commands": swing(3, 0.2),
        "joint_pos_rel": swing(joints, 0.2),
        "joint_vel_rel": swing(joints, 1),
    }


def up(quaternions):
    w, x, y, z = (quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)).T
    return np.stack([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)], 1)


def si_sdr_db(got, wanted):
    target = wanted * (got @ wanted) / (wanted @ wanted)
    return 10 * np.log10((target @ target) / ((got - target) @ (got - target)))


def report(app, figure):
    print(f"{app:<12}{figure}", flush=True)


@unittest.skipUnless(CORPUS.is_dir(), f"there is no corpus at {CORPUS}")
class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def replay(self, app, source, output, *flags):
        """The summary of a run that neither allocates nor rejects."""
        files = ["--weights", weights(app), "--input", source, "--output", output]
        command = [BINARY, "run", ROOT / "models/apps" / app / "app.toml", *files, "--json", *flags]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=300)
        self.assertEqual(done.returncode, 0, done.stderr)
        summary = json.loads(done.stdout)
        self.assertEqual((summary["allocations"], summary["rejected_ticks"]), (0, 0))
        return summary

    def assert_close(self, app, got, wanted, what):
        error = np.abs(got.reshape(wanted.shape) - wanted).max() / np.abs(wanted).max()
        report(app, f"{what} is within {error:.0e} of the loop's, as a share of its peak")
        self.assertLess(error, TOLERANCE)


class Loops(Case):
    """Each app equals its loop, and a run that is split over a store equals the whole one bit for bit."""

    def outputs(self, app, inputs, *flags, first_tick=0):
        np.savez(self.folder / "x.npz", **inputs)
        self.assertEqual(self.replay(app, "x.npz", "y.npz", *flags)["first_tick"], first_tick)
        with np.load(self.folder / "y.npz") as arrays:
            return dict(arrays)

    def check(self, app, loop, inputs):
        inputs = {name: rows.astype(np.float32) for name, rows in inputs.items()}
        whole, wanted = self.outputs(app, inputs), loop(weights(app), inputs)
        self.assertEqual(whole.keys(), wanted.keys())
        for name in wanted:
            self.assert_close(app, whole[name], wanted[name], name)
        # The first cut falls while a history is still filling.
        for part in [slice(0, 2), slice(2, 150), slice(150, 200)]:
            rows = {name: rows[part] for name, rows in inputs.items()}
            resumed = self.outputs(app, rows, "--store", "store", first_tick=part.start)
            for name in whole:
                np.testing.assert_array_equal(resumed[name], whole[name][part])
        cold = self.outputs(app, rows)
        self.assertFalse(any(np.array_equal(cold[name], resumed[name]) for name in cold))

    def test_riann(self):
        rows = table(CORPUS / "data/broad" / max(BROAD))[-3000:]
        self.check("riann", loops.riann, imu(rows[:, 0], rows[:, 1:4], rows[:, 4:7]))

    def test_silero_vad(self):
        self.check("silero-vad", loops.silero_vad, blocks(SPEECH, 512))

    def test_gtcrn(self):
        self.check("gtcrn", loops.gtcrn, blocks(NOISY, 256))

    def test_dtln(self):
        self.check("dtln", loops.dtln, blocks(NOISY, 128))

    def test_b2w(self):
        inputs = gait(16)
        inputs["base_lin_vel"] = 0.9 * inputs["velocity_commands"]
        # The wheels go round, far enough to wrap.
        inputs["joint_pos_rel"][:, 12:] += np.arange(500)[:, None] * [0.05, 0.06, -0.05, 0.04]
        self.check("b2w", loops.b2w, inputs)

    def test_g1(self):
        self.check("g1", loops.g1, gait(29))


class Recordings(Case):
    """Published recordings as they come, with no flags."""

    def csv(self, app, source, header):
        self.replay(app, source, "y.csv")
        self.assertEqual((self.folder / "y.csv").read_text().splitlines()[0], header)
        return table(self.folder / "y.csv")

    def test_riann_on_broad(self):
        for name, published in BROAD.items():
            path = CORPUS / "data/broad" / name
            rows, got = table(path), self.csv("riann", path, "t,qw,qx,qy,qz")
            np.testing.assert_allclose(got[:, 0], rows[:, 0], atol=1e-9)
            scored = (rows[:, 11] == 1) & np.isfinite(rows[:, 7:11]).all(1)
            cosines = (up(got[scored, 1:]) * up(rows[scored, 7:11])).sum(1)
            rmse = np.degrees(np.sqrt(np.mean(np.arccos(cosines.clip(-1, 1)) ** 2)))
            report("riann", f"{rmse:.3f} degrees on {name}")
            self.assertEqual(round(rmse, 2), published)

    def test_riann_on_x_io(self):
        path = CORPUS / "data/xio_fusion/sensor_data.csv"
        rows, got = table(path), self.csv("riann", path, "t,qw,qx,qy,qz")
        wanted = loops.riann(
            weights("riann"), imu(rows[:, 0], 9.80665 * rows[:, 4:7], np.radians(rows[:, 1:4]))
        )
        self.assert_close("riann", got[:, 1:], wanted["orientation"], "orientation on x-io's file")

    def test_silero_vad_finds_the_speech(self):
        speech = self.csv("silero-vad", SPEECH, "t,speech")[:, 1]
        report("silero-vad", f"{(speech > 0.5).sum()} speech ticks of {len(speech)}")
        self.assertEqual(((speech > 0.5).sum(), len(speech)), (224, 312))

    def test_gtcrn_matches_its_authors(self):
        self.replay("gtcrn", NOISY, "y.wav")
        got, wanted = samples(self.folder / "y.wav"), samples(NOISY.with_name("enh.wav"))
        self.assertEqual(len(got), len(samples(NOISY)))
        score = si_sdr_db(got[16000 : len(wanted)], wanted[16000:])
        report("gtcrn", f"{score:.1f} dB SI-SDR against enh.wav, after the first second")
        self.assertGreater(score, 35)

    def test_dtln_writes_audio_that_is_aligned(self):
        self.replay("dtln", NOISY, "y.wav")
        wanted = loops.dtln(weights("dtln"), blocks(NOISY, 128))["enhanced"].ravel()[384:]
        np.testing.assert_allclose(samples(self.folder / "y.wav")[: len(wanted)], wanted, atol=1e-4)


if __name__ == "__main__":
    unittest.main()
