"""Times `recall` beside FAISS's flat index and sqlite-vec, on one core, one query at a time.

Keys and queries are features of two photographs, from NanoTrack's backbone. The engines take turns, and
each ratio is the median of its rounds. The peers' times include a call from Python.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import apsw
import faiss
import numpy as np
import onnxruntime
import sqlite_vec
from harness import CORPUS, Array, recall_app, run, tickwell
from PIL import Image
from sklearn.datasets import load_sample_images

KEYS, LENGTH, QUERIES = 16_384, 128, 4096
# An engine answers queries, and gives its median microseconds and the index of each best match.
Engine = Callable[[Array], tuple[float, Array]]


def embeddings(count: int, seed: int) -> Array:
    """Of cells of random crops: the 96 features of one, and 32 of the next."""
    model = CORPUS / "models/nanotrack/nanotrack_backbone.onnx"
    if not model.exists():
        raise SystemExit(f"error: there is no {model}; set TICKWELL_SHARED")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, random = onnxruntime.InferenceSession(model, options), np.random.default_rng(seed)
    photos, rows = [Image.fromarray(photo) for photo in load_sample_images().images], []
    for crop in range(count // 128):
        photo, side = photos[crop % 2], int(random.integers(128, 427))
        left, top = (int(random.integers(0, size - side)) for size in photo.size)
        pixels = np.asarray(photo.resize((255, 255), box=(left, top, left + side, top + side)), np.float32)
        cells = session.run(None, {"input": pixels[None, :, :, ::-1].transpose(0, 3, 1, 2).copy()})[0]
        rows.append(cells[0].transpose(1, 2, 0).reshape(128, 192)[:, :LENGTH])
    return np.concatenate(rows)


def unit(rows: Array) -> Array:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def timed(search: Callable[[Array], int]) -> Engine:
    def engine(queries: Array) -> tuple[float, Array]:
        times, found = [], []
        for query in unit(queries)[:, None]:
            start = time.perf_counter_ns()
            found.append(search(query))
            times.append(time.perf_counter_ns() - start)
        return statistics.median(times) / 1e3, np.array(found)

    return engine


def flat_index(keys: Array) -> Engine:
    faiss.omp_set_num_threads(1)
    index = faiss.IndexFlatIP(LENGTH)
    index.add(unit(keys))
    return timed(lambda query: index.search(query, 1)[1][0, 0])


def sqlite(keys: Array) -> Engine:
    database = apsw.Connection(":memory:")
    database.enable_load_extension(True)
    database.load_extension(sqlite_vec.loadable_path())
    # Between unit vectors, L2 gives the cosine's order, and is the faster of its metrics.
    database.execute(f"create virtual table memory using vec0(key float[{LENGTH}])")
    with database:
        rows = [(row, key.tobytes()) for row, key in enumerate(unit(keys))]
        database.executemany("insert into memory(rowid, key) values (?, ?)", rows)
    select = "select rowid from memory where key match ? and k = 1"
    return timed(lambda query: int(database.execute(select, (query.tobytes(),)).get))


def ours(parent: Path, keys: Array, precision: str, cpu: int) -> Engine:
    folder = Path(tempfile.mkdtemp(dir=parent))
    (folder / "app.toml").write_text(recall_app(LENGTH, len(keys), precision))

    def engine(queries: Array) -> tuple[float, Array]:
        inputs = {"key": queries, "label": np.full((len(queries), 1), -1)}
        outputs, summary = run(folder, ".", inputs, "--store", "s", "--cpu", cpu)
        return summary["step_ns"]["p50"] / 1e3, outputs["id"][:, 0].astype(int) - 1

    engine(keys[:1])
    np.savez(folder / "keys.npz", keys=keys)
    tickwell(folder, "memory", "import", "s", "keys.npz")
    return engine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds, cpus = parser.parse_args().rounds, os.sched_getaffinity(0)
    keys, queries = embeddings(KEYS, seed=1), embeddings(QUERIES, seed=2)
    truth = np.concatenate([np.argmax(part @ unit(keys).T, axis=1) for part in np.split(queries, 8)])
    with tempfile.TemporaryDirectory() as name:
        peers = {"FAISS": flat_index(keys), "sqlite-vec": sqlite(keys)}
        engines = peers | {kind: ours(Path(name), keys, kind, max(cpus)) for kind in ("f32", "f16", "int8")}
        times: dict[str, list[float]] = {kind: [] for kind in engines}
        for _ in range(rounds):
            for kind, engine in engines.items():
                os.sched_setaffinity(0, {max(cpus)} if kind in peers else cpus)
                times[kind].append(engine(queries[: 100 if kind == "sqlite-vec" else 1000])[0])
        print(
            "| Engine | µs a query | Times as fast as FAISS | Same match as brute force |\n|---|---|---|---|"
        )
        agreement = {}
        for kind, engine in engines.items():
            agreement[kind] = np.mean(engine(queries)[1] == truth)
            ratio = statistics.median(
                theirs / own for theirs, own in zip(times["FAISS"], times[kind], strict=True)
            )
            print(f"| {kind} | {statistics.median(times[kind]):.0f} | {ratio:.2f} | {agreement[kind]:.2%} |")
        print("\n| Keys | f32, µs | int8, µs |\n|---|---|---|")
        for count in (KEYS // 8, KEYS // 4, KEYS // 2, KEYS):
            sized = [ours(Path(name), keys[:count], kind, max(cpus)) for kind in ("f32", "int8")]
            medians = [statistics.median(engine(queries[:1000])[0] for _ in range(3)) for engine in sized]
            print(f"| {count} | {medians[0]:.1f} | {medians[1]:.1f} |")
    if min(agreement.values()) < 0.99:
        raise SystemExit("error: an engine agrees with brute force on under 99% of the queries")


if __name__ == "__main__":
    main()
