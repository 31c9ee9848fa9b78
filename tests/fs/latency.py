"""Times the filesystem through a running server, beside ripgrep, and prints a Markdown table."""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from corpora import Session, Setup, run, server, setup, texts

# A selective pattern is an identifier that is in at most this many files of one copy of the corpus.
SELECTIVE_FILES = 5
CONTEXT_BUDGET = 32 << 10


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - start)


def summary(times: list[float]) -> str:
    return f"{statistics.median(times):.2f}, {sorted(times)[int(0.99 * (len(times) - 1))]:.2f}"


def workload(files: dict[str, str], places: list[str], count: int, seed: int) -> dict[str, list[Any]]:
    rng, names = random.Random(seed), list(files)
    holders = Counter(word for text in files.values() for word in set(re.findall(r"[A-Za-z_]{8,}", text)))
    rare = sorted(word for word, times in holders.items() if times <= SELECTIVE_FILES)

    def path() -> str:
        return f"{rng.choice(places)}/{rng.choice(names)}"

    def query() -> str:
        words = re.findall(r"\w+", files[rng.choice(names)]) or ["nothing"]
        start = rng.randrange(max(1, len(words) - 8))
        return " ".join(words[start : start + 8])

    def expression() -> str:
        word = rng.choice(rare)
        return f"{word[:4]}.?{word[4:]}|{rng.choice(rare)}"

    makers: dict[str, Callable[[], Any]] = {
        "ls": lambda: {"ls": {"path": os.path.dirname(path())}},
        "cat": lambda: {"cat": {"path": path()}},
        "find": lambda: {"find": {"path": "/", "name": f"*{os.path.basename(path())[:6]}*"}},
        "selective grep": lambda: {"grep": {"pattern": rng.choice(rare), "line_number": True}},
        "selective grep, -i and a regex": lambda: {"grep": {"pattern": expression(), "ignore_case": True}},
        "backlinks": lambda: {"backlinks": {"path": path()}},
        "refs": lambda: {"refs": {"symbol": rng.choice(rare), "path": "/"}},
        "context": lambda: {"context": {"target": query(), "budget": CONTEXT_BUDGET}},
    }
    return {name: [make() for _ in range(count)] for name, make in makers.items()}


def uncached(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def resident(pid: int) -> list[int]:
    """The bytes of a process's own data, and of that and the program's pages, which others share."""
    status = Path(f"/proc/{pid}/status").read_text()
    return [1024 * int(status.split(f"{key}:")[1].split()[0]) for key in ["RssAnon", "VmRSS"]]


def measure(it: Setup, name: str, copies: int, quartered: bool) -> dict[str, str]:
    folder, places = it.corpus(name), [f"/{name}{copy}" for copy in range(copies)]
    size = copies * sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    store, requests = (
        it.imported(name, places),
        workload(texts(folder), places, it.options.count, it.options.seed),
    )
    row = {"Corpus, MB": f"{size / 1e6:.1f}"}
    greps = requests["selective grep"][:20]
    commands = [it.fs(store, "grep", "-n", request["grep"]["pattern"]) for request in greps]
    cold = []
    for command in commands[:9]:
        uncached(Path(f"{store}.fs"))
        cold.append(milliseconds(partial(run, command)))
    budget = ["--ram-budget", str(size // 4 if quartered else 2 * size)]
    with server(it.fs(store, "serve", *budget)) as (pid, address):
        session = Session(address, writable=True)
        scan = {"grep": {"pattern": "[0-9]{12}", "line_number": True}}
        session.ask(scan)
        times = {
            kind: [milliseconds(partial(session.ask, one)) for one in some] for kind, some in requests.items()
        }
        times["grep with no literal"] = [milliseconds(partial(session.ask, scan)) for _ in range(5)]
        write = partial(session.ask, {"write": {"path": "/note", "append": False}}, b"a short note\n")
        times["durable write"] = [milliseconds(write) for _ in range(100)]
        times["new session"] = [
            milliseconds(lambda: Session(address).close()) for _ in range(it.options.count)
        ]
        times["selective grep, as a command"] = [milliseconds(partial(run, command)) for command in commands]
        row |= {f"{kind}, ms": summary(some) for kind, some in times.items()}
        time.sleep(1)
        status, memory = json.loads(session.ask("status", as_json=True)), resident(pid)
        theirs = []
        for request in greps:
            command = ["rg", "-n", "-uu", request["grep"]["pattern"], *[str(folder)] * copies]
            theirs.append(milliseconds(partial(subprocess.run, command, stdout=subprocess.PIPE)))
    ours, peer = statistics.median(times["selective grep"]), statistics.median(theirs)
    return row | {
        "ripgrep, median ms": f"{peer:.1f}",
        "ripgrep over selective grep": f"{peer / ours:.0f}",
        "Cold open and a grep, median ms": f"{statistics.median(cold):.0f}",
        "Index, MB": f"{status['index_bytes'] / 1e6:.1f}",
        "Resident MB: data, all": ", ".join(f"{part / 1e6:.0f}" for part in memory),
        "Resident over corpus: data, all": ", ".join(f"{part / size:.2f}" for part in memory),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="requests of each kind")
    parser.add_argument("--corpus", choices=["docs", "tract"], default="docs")
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    with setup(parser) as it:
        # A program that has just been linked is cached in huge pieces, of which a process maps all or none.
        os.sync()
        uncached(Path(it.tickwell))
        columns = {
            f"{copies}x{', quarter budget' if quartered else ''}": measure(
                it, it.options.corpus, copies, quartered
            )
            for copies in it.options.copies
            for quartered in [False, True]
        }
    print(f"| Median, p99 | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for key in next(iter(columns.values())):
        print(f"| {key} | {' | '.join(column[key] for column in columns.values())} |")


if __name__ == "__main__":
    main()
