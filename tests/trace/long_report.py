"""Traces ten million ticks of the demo, and reports on them.

It fails if the report's memory grows with the ticks or its page passes 2 MB. The time is only printed.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

MOST_PAGE_BYTES = 2_000_000
MOST_GROWTH_KIB = 4096


def measure(tickwell: Path, folder: Path, ticks: int) -> int:
    """The report's peak memory, in KiB."""
    trace = folder / f"{ticks}.trace"
    line = f"demo --pace max --ticks {ticks} --store {ticks}.store --trace {trace.name} --trace-limit 1GiB"
    subprocess.run([tickwell, *line.split()], cwd=folder, capture_output=True, check=True)
    start = time.monotonic()
    command: list[str | Path] = [tickwell, "trace", "report", trace, "--json", "--html", folder / "page.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        report = json.load(child.stdout)
        peak_kib = os.wait4(child.pid, 0)[2].ru_maxrss
    seconds, page_bytes = time.monotonic() - start, (folder / "page.html").stat().st_size
    print(
        f"{ticks} ticks in {trace.stat().st_size / 1e6:.0f} MB: "
        f"a report in {seconds:.2f} s and {peak_kib / 1024:.0f} MiB, with a page of {page_bytes / 1e3:.0f} kB"
    )
    assert report["kept_ticks"] == ticks and report["complete"] and page_bytes < MOST_PAGE_BYTES
    return peak_kib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tickwell", type=Path)
    tickwell = parser.parse_args().tickwell.resolve()
    with tempfile.TemporaryDirectory() as folder:
        short, long = (measure(tickwell, Path(folder), ticks) for ticks in (100_000, 10_000_000))
    assert long < short + MOST_GROWTH_KIB, "the report's memory grows with the ticks"


if __name__ == "__main__":
    main()
