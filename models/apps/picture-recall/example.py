"""Teaches picture-recall regions of one photograph, restarts it, and shows it them again, shifted and noisy.

It needs NumPy, and scikit-learn and Pillow for the two sample photographs.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_sample_image

SIDE = 127
CORNERS = [(top, left) for top in (20, 150, 280) for left in (20, 170, 320, 470)]


def regions(name: str, shift: int = 0) -> NDArray[np.float32]:
    photo = load_sample_image(name)[:, :, ::-1]
    return np.array([photo[y + shift :, x + shift :][:SIDE, :SIDE] for y, x in CORNERS], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", help="the folder that holds nanotrack_backbone.onnx")
    parser.add_argument("--tickwell", default="tickwell", help="the command")
    args = parser.parse_args()
    count = len(CORNERS)
    with tempfile.TemporaryDirectory() as folder:

        def run(pictures: NDArray[np.float32], labels: list[int]) -> tuple[list[int], list[float]]:
            np.savez(f"{folder}/in.npz", picture=pictures, label=np.array(labels, np.float32)[:, None])
            files = ["--input", f"{folder}/in.npz", "--output", f"{folder}/out.npz", "--store", f"{folder}/s"]
            command = [args.tickwell, "run", str(Path(__file__).parent), "--weights", args.weights, *files]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(done.stderr)
            out = np.load(f"{folder}/out.npz")
            return out["known"].ravel().astype(int).tolist(), out["score"].ravel().tolist()

        run(regions("china.jpg"), list(range(count)))
        noise = np.random.default_rng(0).normal(0, 2, (count, SIDE, SIDE, 3))
        again = np.clip(0.8 * regions("china.jpg", shift=3) + noise, 0, 255).astype(np.float32)
        labels, scores = run(np.concatenate([again, regions("flower.jpg")]), [-1] * 2 * count)
    known = sum(label == right for right, label in enumerate(labels[:count]))
    refused = labels[count:].count(-1)
    print(f"Shown again: {known} of {count} recalled, at cosines from {min(scores[:count]):.2f}")
    print(f"Never shown: {refused} of {count} refused, at cosines up to {max(scores[count:]):.2f}")
    if known < count or refused < count:
        raise SystemExit(f"error: the labels were {labels}")


if __name__ == "__main__":
    main()
