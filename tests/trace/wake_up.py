"""The loop's wake-up latency beside cyclictest's: one core, one priority, one rate, in alternating rounds.

They take turns, since two real-time threads on one core would measure each other. This needs rt-tests and the
right to SCHED_FIFO, and changes no kernel setting. It fails if the loop's p99 is over half of cyclictest's.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PRIORITY = 80
HISTOGRAM_US = 100_000


def loop(tickwell: Path, folder: Path, cpu: int, ticks: int) -> list[float]:
    """Each tick's microseconds from release to start, with the store and the trace on."""
    lines = [f"demo --cpu {cpu} --ticks {ticks} --store s --trace t --json", "trace export t --csv t.csv"]
    done = [
        subprocess.run([tickwell, *line.split()], cwd=folder, capture_output=True, check=True)
        for line in lines
    ]
    if json.loads(done[0].stdout)["guarantees"]["priority"] != PRIORITY:
        sys.exit("SCHED_FIFO was refused; grant CAP_SYS_NICE")
    with (folder / "t.csv").open(newline="") as file:
        return [int(row["wake_ns"]) / 1000 for row in csv.DictReader(file)]


def cyclictest(folder: Path, cpu: int, ticks: int) -> list[float]:
    """The same for cyclictest, which rounds down to whole microseconds."""
    others = ",".join(str(other) for other in os.sched_getaffinity(0) - {cpu})
    flags = f"--default-system -m -q -t1 -a{cpu} --mainaffinity={others} -p{PRIORITY} -i1000 -l{ticks}"
    line = f"cyclictest {flags} -h{HISTOGRAM_US} --json=c.json"
    subprocess.run(line.split(), cwd=folder, capture_output=True, check=True)
    thread = json.loads((folder / "c.json").read_text())["thread"]["0"]
    counted = [float(us) for us, count in thread["histogram"].items() for _ in range(count)]
    return counted + [float(thread["max"])] * (thread["cycles"] - len(counted))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tickwell", type=Path)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--ticks", type=int, default=1000, help="in each round, at 1 kHz")
    parser.add_argument("--cpu", type=int, default=max(os.sched_getaffinity(0)))
    args = parser.parse_args()
    ours: list[float] = []
    theirs: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(args.rounds):
            ours += loop(args.tickwell.resolve(), Path(folder), args.cpu, args.ticks)
            theirs += cyclictest(Path(folder), args.cpu, args.ticks)
    print(f"{'wake-up, µs':12}{'count':>8}{'p50':>10}{'p99':>10}{'p99.9':>10}{'max':>10}")
    p99s = []
    for name, values in [("tickwell", sorted(ours)), ("cyclictest", sorted(theirs))]:
        row = [values[round((len(values) - 1) * fraction)] for fraction in (0.5, 0.99, 0.999, 1)]
        print(f"{name:12}{len(values):8}" + "".join(f"{value:10.1f}" for value in row))
        p99s.append(row[1])
    ratio = p99s[0] / max(p99s[1], 1)
    print(f"The loop's p99 is {ratio:.2f} of cyclictest's.")
    sys.exit(ratio > 0.5)


if __name__ == "__main__":
    main()
