"""Power cuts, rebuilt from QEMU's log of a run that has two updates.

Killing QEMU loses nothing that the guest wrote. A true cut keeps every write up to some flush, and any of the
sectors that were written after it.
"""

import array
import functools
import os
import random
import shutil
import struct
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from guest import Guest, answer, check, tickwell

SECTOR = 512
LOG_MAGIC = 0x6A736677736872
FLUSH, DISCARD = 1, 4
LEAST_CUTS = 240
TOLERANCE = 2e-4
# What `tickwell run` takes to make the state of each slot's app again.
RUNS = {"A": "demo", "B": "other/app.toml --input imu.csv"}

Writes = list[tuple[int, bytes]]


def write_other_app() -> None:
    """The demo under another identity, which makes it an app that the link feeds, and rows for it."""
    demo = Path(__file__).resolve().parents[2] / "models/apps/demo"
    shutil.copytree(demo, "other", dirs_exist_ok=True)
    with open("other/head.onnx", "ab") as model:
        model.write(b"\x32\x05other")  # ModelProto.doc_string
    rows = (f"{row / 1000},0.3,{row % 7 / 10},9.8,0.1,-0.2,{row % 5 / 10}\n" for row in range(3000))
    Path("imu.csv").write_text("t,ax,ay,az,gx,gy,gz\n" + "".join(rows))


def logged_run(image: str) -> int:
    """The demo; an update that discards its state and dies; the same again, kept. Gives the last tick."""
    write_other_app()
    for trial in ["600s", "3s"]:
        flags = f"--on-mismatch reset --trial {trial} --allow-misses 100%"
        tickwell(f"image sign other/app.toml {flags} -o {trial}.update")
    with Guest(image, "--direct --log-writes writes.log") as guest:
        guest.says("health: tick [1-9]")
        tickwell("image update link 600s.update")
        tickwell("serial link feed --input imu.csv --ticks 50")
        guest.checkpoint()
        tickwell("serial link drill crash")
        guest.says("rolled back")
        check(guest.resumes() > 50, "the demo's state did not come back")
        guest.says("health: tick [1-9]")
        tickwell("image update link 3s.update")
        tickwell("serial link feed --input imu.csv")
        guest.says("the update is kept")
        return guest.checkpoint()


def between_flushes(log: bytes) -> list[Writes]:
    magic, _, entries, sector_bytes = struct.unpack_from("<QQQI", log)
    check((magic, sector_bytes) == (LOG_MAGIC, SECTOR), "the log is not in the format of dm-log-writes")
    stretches: list[Writes] = [[]]
    at = SECTOR
    for _ in range(entries):
        first, count, flags = struct.unpack_from("<QQQ", log, at)
        at += SECTOR
        check(not flags & DISCARD, "the guest discarded sectors")
        if flags & FLUSH and stretches[-1]:
            stretches.append([])
        for sector in range(first, first + count):
            stretches[-1].append((sector * SECTOR, log[at : at + SECTOR]))
            at += SECTOR
    return stretches


@contextmanager
def with_writes(disk: int, writes: Writes) -> Iterator[None]:
    before = [(offset, os.pread(disk, SECTOR, offset)) for offset, _ in writes]
    apply(disk, writes)
    try:
        yield
    finally:
        apply(disk, before)


def apply(disk: int, writes: Writes) -> None:
    for offset, sector in writes:
        os.pwrite(disk, sector, offset)


def tensors(store: str) -> list[float]:
    tickwell(f"state export {store} state.npz")
    with zipfile.ZipFile("state.npz") as archive:
        files = [archive.read(name) for name in sorted(archive.namelist())]
    return [value for file in files for value in array.array("f", file[file.index(b"\n", 10) + 1 :])]


@functools.cache
def reference(slot: str, tick: int) -> list[float]:
    tickwell(f"run {RUNS[slot]} --pace max --ticks {tick} --store {slot}-{tick}.store")
    return tensors(f"{slot}-{tick}.store")


def examine(image: str) -> tuple[str, str, int]:
    """The active slot, the phase and the tick, if the slot is valid and the state is its app's."""
    Path("cut.store").unlink(missing_ok=True)
    shown = answer(f"image show {image} --save-state cut.store")
    active, tick = shown["active"], shown["state"]["tick"]
    slot = shown["slots"]["AB".index(active)]
    check("app" in slot, f"slot {active} is not valid: {slot}")
    check(not shown["state"]["destroyed"], "the state is destroyed")
    if tick is None:
        return active, shown["phase"], -1
    check(answer("state show cut.store")["model_id"] == slot["model_id"], "the state is another model's")
    found, wanted = tensors("cut.store"), reference(active, tick)
    error = max(abs(a - b) for a, b in zip(found, wanted, strict=True))
    check(error <= TOLERANCE * max(map(abs, wanted)), f"the state is off by {error} at tick {tick}")
    return active, shown["phase"], tick


def some(writes: Writes, lots: random.Random) -> Writes:
    share = lots.choice([0.1, 0.5, 0.9])
    return [write for write in writes if lots.random() < share]


def check_power_cuts(image: str, is_short: bool) -> str:
    """A short run cuts once between each two flushes, and boots only the last kind of cut."""
    shutil.copy(image, "cut.img")
    last_tick = logged_run(image)
    stretches, lots = between_flushes(Path("writes.log").read_bytes()), random.Random(1)
    disk, seen, samples = os.open("cut.img", os.O_RDWR), Counter[str](), {}

    # The check can fail: a disk that ignores flushes does not pass it.
    failures = 0
    for _ in range(5):
        with with_writes(disk, some([write for stretch in stretches for write in stretch], lots)):
            try:
                failures += examine("cut.img")[2] < last_tick
            except AssertionError:
                failures += 1
    check(failures > 0, "cuts that ignore flushes passed")

    durable = examine("cut.img")
    for stretch in filter(None, stretches):
        for _ in range(1 if is_short else -(-LEAST_CUTS // (len(stretches) - 1))):
            with with_writes(disk, some(stretch, lots)):
                active, phase, tick = examine("cut.img")
                check(
                    active > durable[0] or (active == durable[0] and tick >= durable[2]),
                    f"{durable} was lost",
                )
                seen[kind := f"{phase} on {active}"] += 1
                if tick > 0 and lots.randrange(seen[kind] if kind in samples else 1) == 0:
                    samples[kind] = tick
                    shutil.copy("cut.img", f"{phase}-on-{active}.img")
        apply(disk, stretch)
        durable = examine("cut.img")
    check(durable == ("B", "settled", last_tick), f"the log ends at {durable}, and not at tick {last_tick}")

    check(len(samples) >= (2 if is_short else 4), f"the cuts cover only {list(samples)}")
    booted = list(samples.items())[-1 if is_short else 0 :]
    for kind, tick in booted:
        with Guest(f"{kind.replace(' ', '-')}.img") as guest:
            if kind.startswith("staged"):
                guest.says("its self-test matched")
            else:
                check(guest.resumes() == tick, f"a cut that was {kind} did not resume at tick {tick}")
            guest.says("health: tick")
    return (
        f"{seen.total()} cuts at {len(stretches) - 1} flushes are whole; {len(booted)} booted: {dict(seen)}"
    )
