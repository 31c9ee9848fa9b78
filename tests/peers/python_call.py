"""Times `App.step` from Python, beside the bare step and ONNX Runtime's call. README.md describes it."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx.parser
import tickwell
from engines import STREAMING_TICKS, Arrays, Case, OnnxRuntime, load_cases
from step import Tickwell, time_text


def idle(folder: Path) -> Case:
    """A model that does nothing, so that the call is all that is timed."""
    text = '<ir_version: 8, opset_import: ["": 17]> idle (float[1] x) => (float[1] y) { y = Identity(x) }'
    graph = onnx.parser.parse_model(text)
    onnx.save(graph, folder / "idle.onnx")
    return Case("identity", folder / "idle.onnx", graph, {"x": np.zeros((STREAMING_TICKS, 1), "f")})


def feeds(case: Case) -> list[Arrays]:
    return [dict(zip(case.rows, row, strict=True)) for row in zip(*case.rows.values(), strict=True)]


def steps(app: tickwell.App, case: Case) -> Iterator[int]:
    app.reset()
    for feed in feeds(case):
        began = time.perf_counter_ns()
        app.step(feed)
        yield time.perf_counter_ns() - began


def runs(peer: OnnxRuntime, case: Case) -> Iterator[int]:
    names, inputs = list(peer.results), dict(peer.inputs)
    for feed in feeds(case):
        inputs |= feed
        began = time.perf_counter_ns()
        results = peer.session.run(names, inputs)
        yield time.perf_counter_ns() - began
        inputs |= {name: results[names.index(source)] for name, source in case.state.items()}


def measure(command: str, case: Case, rounds: int, folder: Path) -> None:
    """Prints a row of the table."""
    bare, peer = Tickwell(command, case, "f32", folder), OnnxRuntime(case)
    app = tickwell.load(bare.bundle)
    turns: list[Callable[[], float]] = [
        bare.turn,
        lambda: statistics.median(steps(app, case)) / 1e3,
        lambda: statistics.median(runs(peer, case)) / 1e3,
        lambda: statistics.median(peer.ticks()) / 1e3,
    ]
    times = np.array([[turn() for turn in turns] for _ in range(rounds)])
    alone, called, run, bound = times.min(axis=0)
    cells = [time_text(alone), time_text(called), time_text(called - alone), time_text(run), time_text(bound)]
    print("|", " | ".join([case.name, *cells, f"{min(run, bound) / called:.2f}×"]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+", help="JSON files of cases")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these cases alone")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--tickwell", default=Path(sys.executable).with_name("tickwell"), help="the command")
    arguments = parser.parse_args()
    print("| Model | Bare step, µs | `step`, µs | Added, µs | `run`, µs | Bound, µs | Against the faster |")
    print("|---|" + "--:|" * 6)
    with tempfile.TemporaryDirectory() as folder:
        cases = (case for path in arguments.cases for case in load_cases(path, arguments.only))
        for case in idle(Path(folder)), *cases:
            measure(arguments.tickwell, case, arguments.rounds, Path(folder))


if __name__ == "__main__":
    main()
