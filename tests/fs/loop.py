"""The demo's step p99 at 1 kHz with its filesystem under load, as a ratio to the same with it idle."""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import time
from itertools import cycle
from pathlib import Path
from typing import Any

from corpora import Session, Setup, server, setup, texts
from latency import workload


def load(address: str, requests: list[Any], cpus: set[int], count: Any) -> None:
    """Asks without a pause, on the CPUs that the loop leaves, until the app or its server goes."""
    os.sched_setaffinity(0, cpus)
    while not Path(address).exists():
        time.sleep(0.002)
    try:
        session = Session(address, writable=True)
        for request in cycle(requests):
            session.ask(request, b"a note\n" * 100 if "write" in request else b"")
            count.value += 1
    except (OSError, ValueError):
        return
    except RuntimeError as error:
        if "no app is running" not in str(error):
            raise


def step_p99(it: Setup, store: Path, address: str, requests: list[Any]) -> tuple[int, int]:
    """Also gives the number of requests that were answered."""
    cpus, count = os.sched_getaffinity(0), multiprocessing.Value("i", 0)
    client = multiprocessing.Process(target=load, args=(address, requests, cpus - {max(cpus)}, count))
    client.start()
    flags = ["--store", str(store), "--ticks", str(it.options.ticks), "--cpu", str(max(cpus)), "--json"]
    ran = subprocess.run([it.tickwell, "demo", *flags], check=True, capture_output=True)
    client.kill()
    client.join()
    while Path(address).exists():
        time.sleep(0.002)
    return json.loads(ran.stdout)["step_ns"]["p99"], count.value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--ticks", type=int, default=1200)
    with setup(parser) as it:
        store, rng = it.imported("docs", ["/docs"]), random.Random(it.options.seed)
        mixed = [
            one for some in workload(texts(it.corpus("docs")), ["/docs"], 200, 1).values() for one in some
        ]
        mixed += [{"write": {"path": f"/notes/{number}", "append": False}} for number in range(50)]
        mixed += [{"grep": {"pattern": "[0-9]{12}"}}] * 5 + [{"cat": {"path": "/live/outputs"}}] * 20
        rng.shuffle(mixed)
        with server(it.fs(store, "serve")) as (_, address):
            pass
        loads = {"idle": [], "under load": mixed, "idle again": []}
        rounds = [
            {name: step_p99(it, store, address, loads[name]) for name in rng.sample(list(loads), len(loads))}
            for _ in range(it.options.rounds)
        ]
    print(f"idle: step p99 {statistics.median(one['idle'][0] for one in rounds) / 1e3:.1f} us")
    for name in ["under load", "idle again"]:
        low, median, high = statistics.quantiles(one[name][0] / one["idle"][0] for one in rounds)
        rate = statistics.median(one[name][1] for one in rounds) / it.options.ticks * 1e3
        print(
            f"{name}: {median:.2f} times idle (quartiles {low:.2f}, {high:.2f}), {rate:.0f} requests a second"
        )


if __name__ == "__main__":
    main()
