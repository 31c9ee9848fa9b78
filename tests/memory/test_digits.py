"""`recall` on scikit-learn's handwritten digits, against cosine nearest-neighbour in NumPy."""

import tempfile
import unittest
from pathlib import Path

import numpy as np
from harness import recall_app, run, tickwell
from sklearn.datasets import load_digits

TAUGHT = 1000


class Digits(unittest.TestCase):
    def test_labels_as_nearest_neighbour_does(self):
        keys, labels = load_digits(return_X_y=True)
        unit = keys / np.linalg.norm(keys, axis=1, keepdims=True)
        nearest = labels[np.argmax(unit[TAUGHT:] @ unit[:TAUGHT].T, axis=1)]
        told = np.where(np.arange(len(keys)) < TAUGHT, labels, -1)[:, None]
        rest = {"key": keys[TAUGHT:], "label": told[TAUGHT:]}
        for precision in ("f32", "f16", "int8"):
            with self.subTest(precision), tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                (folder / "app.toml").write_text(recall_app(64, 1024, precision))
                before = run(folder, ".", {"key": keys, "label": told}, "--store", "s")[0]["memory"][TAUGHT:]
                after = run(folder, ".", rest, "--store", "s")[0]["memory"]
                right, same = np.mean(after[:, 0] == labels[TAUGHT:]), np.mean(after[:, 0] == nearest)
                print(f"{precision}: {right:.1%} right, {same:.1%} as nearest-neighbour")
                np.testing.assert_array_equal(before, after)
                self.assertGreaterEqual(same, 0.995 if precision == "int8" else 1)

                # Through NumPy and into another store, with names.
                tickwell(folder, "memory", "export", "s", "entries.npz")
                entries = dict(np.load(folder / "entries.npz"))
                entries["names"] = np.array([f"chiffre n°{label}" for label in entries["labels"]])
                np.savez_compressed(folder / "named.npz", **entries)
                run(folder, ".", rest, "--store", "other", "--ticks", 0)
                tickwell(folder, "memory", "import", "other", "named.npz")
                np.testing.assert_array_equal(run(folder, ".", rest, "--store", "other")[0]["memory"], after)
                tickwell(folder, "memory", "export", "other", "entries.npz")
                np.testing.assert_array_equal(np.load(folder / "entries.npz")["names"], entries["names"])


if __name__ == "__main__":
    unittest.main()
