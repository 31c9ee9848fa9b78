"""What an image must do under QEMU. `tests/board/run` starts this, with the names of the checks to run."""

import csv
import hashlib
import os
import re
import struct
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from cameras import check_cameras
from can_bus import check_can
from guest import Guest, answer, check, overwrite, run_checks, tickwell
from power import TOLERANCE, check_power_cuts

BROAD = Path(os.environ["TICKWELL_SHARED"]).resolve() / "corpus/data/broad/02_undisturbed_slow_rotation_B.csv"
LENIENT = "--trial 2s --allow-misses 100%"


def build(board: str = "qemu-x86_64") -> str:
    tickwell(f"image build demo --board {board} -o disk.img")
    return "disk.img"


def boot_twice(board: str, simd: str) -> str:
    image = Path(build(board)).read_bytes()
    check(len(image) < 100 << 20, f"the image has {len(image)} bytes")
    check(Path(build(board)).read_bytes() == image, "a second build gave other bytes")
    tickwell(f"image service demo --arch {'aarch64' if simd == 'neon' else 'x86_64'} -o {board}")
    firmware = Path(board, "tickwell-firmware").read_bytes()
    check(len(firmware) < 6_000_000 and firmware in image, f"the firmware has {len(firmware)} bytes")
    check(
        not re.search(b"tract[-_](core|onnx)|tickwell_fs|runtime/fs", firmware), "the firmware links too much"
    )
    Path("other.key").write_text("tickwell-secret-key-1:" + "07" * 32)
    durable = 0
    starts: list[str] = []
    for _ in range(2):
        with Guest("disk.img", "") as guest:
            guest.says(r"CPU \d is isolated")
            if starts:
                check((resumed := guest.resumes()) >= durable, f"tick {durable} was durable, and was lost")
            else:
                guest.says("cold start")
            starts.append(guest.says(r"first tick (\d+ ms) after PID 1")[1])
            durable = int(guest.says(rf"health: .* on (?:{simd}); durable to tick ([1-9]\d*) by io_uring")[1])
            check(guest.checkpoint() >= durable, "the link does not reach the app")
            check("needs the key" in tickwell("serial link ctl reset --key other.key", 1), "any key will do")
            warnings = [line for line in guest.console if "warning" in line and "no watchdog" not in line]
            check(not warnings, "the firmware warned")
    sizes = f"{len(image) >> 20} MiB with {len(firmware) / 1e6:.2f} MB of firmware"
    return f"{board}: {sizes}; resumed at tick {resumed}; first tick after {' and '.join(starts)}"


def broad() -> str:
    if not BROAD.exists():
        return f"SKIPPED, since there is no {BROAD}"
    tickwell(f"run demo --input '{BROAD}' --output host.csv")
    with Guest(build()) as guest:
        guest.says("first tick")
        tickwell(f"serial link feed --input '{BROAD}' --output board.csv")
        guest.says("cold start: this run leaves the stored state alone")
        guest.resumes()
        guest.says("health: tick [1-9]")
        tickwell("serial link fetch trace -o board.trace")
        tickwell("serial link fetch record -o board.rec")
    traced, replayed = answer("trace report board.trace")["ticks"], answer("replay demo board.rec")["ticks"]
    check(traced > 0 and replayed > 0, "the trace or the flight record is empty")
    host, board = (
        list(csv.DictReader(Path(name).read_text().splitlines())) for name in ["host.csv", "board.csv"]
    )
    pairs = [
        (float(a[q]), float(b[q])) for a, b in zip(host, board, strict=True) for q in ["qw", "qx", "qy", "qz"]
    ]
    error = max(abs(a - b) for a, b in pairs) / max(abs(a) for a, _ in pairs)
    check(error <= TOLERANCE, f"the outputs differ by {error}")
    return f"{len(host)} rows differ from the host's by {error}; {traced} ticks traced, {replayed} replayed"


def faults() -> str:
    with Guest(build()) as guest:
        guest.says("the watchdog is armed")
        for fault, words in [("crash", "the runtime died"), ("supervisor", "the supervisor has ended")]:
            tick = guest.checkpoint()
            tickwell(f"serial link drill {fault}")
            guest.says(words)
            check(guest.resumes() >= tick, f"the state was lost to the drill {fault}")
            guest.says("health: tick [1-9]")
        # The watchdog must leave a healthy loop alone for longer than its timeout.
        for _ in range(2):
            guest.says("health: tick [1-9]")
        check(guest.boots() == 1, "a healthy board was rebooted")
        tickwell("serial link drill hang")
        tick = guest.resumes()
        guest.says("the watchdog is not being fed")
        check(guest.resumes() >= tick and guest.boots() == 2, "the watchdog did not reboot a hung loop")
    for pattern, words in [(os.urandom(512), "was destroyed"), (b"\xff", "no state was stored")]:
        overwrite("disk.img", "state", pattern)
        with Guest("disk.img") as guest:
            guest.says(f"cold start: .*{words}")
            guest.says("durable to tick [1-9]")
    return "recovered from a dead runtime, a dead supervisor, a hung loop, a destroyed state and a blank one"


def sign_wrongly(update: str) -> None:
    """Changes the last expected output, and signs again by the manual, with OpenSSL."""
    data = bytearray(Path(update).read_bytes())
    terms, vectors = struct.unpack_from("<IQ", data, 12)
    row = 128 + terms + vectors - vectors // 64
    data[row + 8 : 128 + terms + vectors] = struct.pack("<f", 0.25) * ((vectors // 64 - 8) // 4)
    seed = Path("tickwell/update.key").read_text().strip().split(":")[1]
    Path("key.der").write_bytes(bytes.fromhex("302e020100300506032b657004220420" + seed))
    Path("digest").write_bytes(hashlib.sha256(data[:64] + data[128:]).digest())
    sign = ["openssl", "pkeyutl", "-sign", "-rawin", "-keyform", "DER", "-inkey", "key.der", "-in", "digest"]
    data[64:128] = subprocess.check_output(sign)
    Path(update).write_bytes(data)


def updates() -> str:
    build()
    for name, flags in [
        ("good", LENIENT),
        ("wrong", LENIENT),
        ("long", "--trial 600s"),
        ("slow", "--trial 2s"),
    ]:
        tickwell(f"image sign demo {flags} {'--rate 20000' if name == 'slow' else ''} -o {name}.update")
    sign_wrongly("wrong.update")
    tickwell("image update disk.img long.update")
    with Guest("disk.img") as guest:
        guest.says("its self-test matched")
        guest.says("durable to tick [1-9]")
        tickwell("serial link drill hang")
        guest.says("rolled back: its trial was cut short")
        guest.says("cold start")
        guest.says("durable to tick [1-9]")
        check("self-test failed" in tickwell("image update link wrong.update", 1), "wrong vectors passed")
        check("deadlines" in tickwell("image update link slow.update", 1), "missed deadlines passed")
        guest.says("rolled back: it missed")
        tickwell("image update link good.update")
    shown = answer("image show disk.img")
    check(shown["active"] == "B" and shown["state"]["tick"] > 0, f"the good update was not kept: {shown}")
    for partition in ["choice", "app-a", "app-b"]:
        overwrite("disk.img", partition, b"\x5a")
    with Guest("disk.img") as guest:
        guest.says("health: no app runs")
        tickwell("image update link good.update")
        check(guest.resumes() == shown["state"]["tick"], "the state did not outlast both slots")
    return "rolled back a hang, wrong vectors and missed deadlines; kept an update; mended an empty board"


def flashed() -> str:
    """Onto a file that is larger than the image, as a card is."""
    with open("card", "wb") as card:
        card.truncate(256 << 20)
    tickwell(f"flash {build('uefi-x86_64')} card --yes")
    with Guest("card", "") as guest:
        guest.says("durable to tick [1-9]")
        tickwell(f"image sign demo {LENIENT} -o good.update")
        tickwell("image update link good.update")
        tick = guest.checkpoint()
    tickwell("flash disk.img card --yes --keep-state")
    with Guest("card", "") as guest:
        check(guest.resumes() >= tick, "the state was not kept")
    return "uefi-x86_64 boots from NVMe, is updated over its console's UART, and keeps its state in a flash"


def knowledge() -> str:
    """It needs a language model, of any size, named by TICKWELL_MODEL."""
    model, manual = os.environ.get("TICKWELL_MODEL"), "Tighten the impeller nut to 35 Nm."
    if not model:
        return "SKIPPED, since TICKWELL_MODEL is not set"
    tickwell(f"fs --store s write /manual.md '{manual}'")
    tickwell(f"image build demo --board qemu-x86_64 --fs s --model '{model}' -o disk.img")
    for turn in [1, 2]:
        with Guest("disk.img") as guest:
            guest.says("serving the filesystem and the assistant")
            reply = answer("serial link ask --session ann --max-tokens 2 'How tight is the impeller nut?'")
            check(reply["quote"]["text"] == manual and reply["cached_tokens"] > 0, f"the answer was {reply}")
            check(answer("serial link assistant status")["sessions"][0]["turns"] == turn, "a turn was lost")
            tickwell("serial link fs write --append /count x")
            check(tickwell("serial link fs cat /count") == "x" * turn, "a note was lost")
            check("tick" in tickwell("serial link fs cat /live/health"), "the server does not see the app")
            guest.says("health: tick [1-9]")
    return "answered over the link beside the loop, and kept a note and a conversation through a power cut"


def run_script(name: str) -> str:
    """In a process of its own, which may move to another network."""
    script = Path(__file__).resolve().parents[1] / name
    done = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, text=True, check=False)
    check(done.returncode == 0, "see above")
    return done.stdout.strip()


CHECKS: dict[str, Callable[[], str]] = {
    "build": build,
    "quick": lambda: boot_twice("qemu-x86_64", "avx512|avx2"),
    "aarch64": lambda: boot_twice("qemu-aarch64", "neon"),
    "broad": broad,
    "camera": check_cameras,
    "can": check_can,
    "faults": faults,
    "updates": updates,
    "power": lambda: check_power_cuts(build(), is_short=False),
    "power-short": lambda: check_power_cuts(build(), is_short=True),
    "flashed": flashed,
    "knowledge": knowledge,
    "fleet": lambda: run_script("fleet/demonstration.py"),
    "middleware": lambda: run_script("interop/booted.py"),
    "aarch64-boards": lambda: "; ".join(
        boot_twice(board, "neon") for board in ["uefi-aarch64", "raspberry-pi-4"]
    ),
}


if __name__ == "__main__":
    run_checks(CHECKS)
