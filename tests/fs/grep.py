"""Compares `tickwell fs grep` with GNU grep on seeded patterns: lines, their order, and exit status."""

import argparse
import os
import random
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator

from corpora import server, setup, texts

LITERAL_FREE = [
    *(r"^$", r"^.$", r"[0-9]{7,}", r"^[A-Z ]+$", r"^\s+$", r"[^ -~]{30}", r".{150}", r"\W{70}", r"\w{40}"),
    *(r"^[[:upper:]][[:lower:]]+$", r"[[:xdigit:]]{16}", r"^[[:punct:]]{3}$", r"[[:blank:]]$", r"\S{110}"),
    *(r"[[:cntrl:]]$", r"^[[:alpha:]]{2}$", r"\<[A-Z]{12}\>", r"\b[0-9]\B[a-z]{3}\b", r"^[^[:alnum:]]{9}$"),
    *(r"([0-9]{1,3}\.){3}[0-9]", r"^(.|..)$", r"[^[:print:][:space:]]", r"^[[:graph:]]{5}$", r"x*y*z{3}"),
]
ODD = [
    "",
    "a|",
    "(",
    "a)",
    "[",
    "a{1",
    "a{,2}zz",
    "a{2,1}",
    "^*zz",
    "()zz",
    "zz**",
    "[]z]z",
    "[^]a-y]z",
    "\\",
]
PRINTING = [
    *(
        [],
        [],
        ["-n"],
        ["-n"],
        ["-l"],
        ["-c"],
        ["-L"],
        ["-h"],
        ["-q"],
        ["-n", "-m", "2"],
        ["-m", "1", "-A", "3"],
    ),
    *(
        ["-n", "-C", "2"],
        ["-C", "1"],
        ["-C", "0"],
        ["-n", "-B", "3"],
        ["-A", "2"],
        ["-l", "-v"],
        ["-c", "-v"],
    ),
]


def escaped(text: str, special: str = r"\.[*^$(){|+?") -> str:
    return "".join("\\" + c if c in special else c for c in text)


def blurred(text: str, rng: random.Random) -> str:
    """An extended expression that is made from `text`, and mostly matches it."""

    def element(c: str) -> str:
        if rng.random() < 0.75:
            return escaped(c)
        kinds = [".", ".*", "[^q]", escaped(c) + rng.choice(["?", "+", "*", "{1,2}"]), f"({escaped(c)}|zq)"]
        if c.isalnum():
            kinds += [r"\w", "[[:alnum:]]", f"[{c}Q]", r"\w+"]
        return rng.choice([*kinds, r"\s+"] if c.isspace() else kinds)

    return "".join(map(element, text))


def cases(lines: list[str], count: int, rng: random.Random) -> Iterator[tuple[str, list[str], str]]:
    foreign = [line for line in lines if not line.isascii()]
    cased = [line for line in foreign if any(c.isalpha() and c.upper() != c.lower() for c in line if c > "~")]

    def piece(line: str, around_foreign: bool = False) -> str:
        places = [i for i, c in enumerate(line) if c > "~"] if around_foreign else range(len(line) - 4)
        start = max(0, rng.choice(places) - rng.randrange(3))
        return line[start : start + rng.randint(3, 14)]

    def word() -> str:
        return str(rng.choice(re.findall(r"[A-Za-z_]{4,}", rng.choice(lines)) or ["kernel"]))

    yield from (("literal-free", ["-E", *rng.choice(PRINTING)], pattern) for pattern in LITERAL_FREE)
    yield from (("odd", ["-E", "-c"], pattern) for pattern in ODD)
    for _ in range(count):
        line = rng.choice(lines)
        kind, flags, pattern = rng.choice(
            [
                ("fixed", ["-F"], piece(line)),
                ("fixed", ["-F", "-x"], line),
                ("fixed", ["-F", "-w"], f"{word()}\n{word()}"),
                ("extended", ["-E"], blurred(piece(line), rng)),
                ("extended", ["-E"], f"{word()}|{escaped(piece(line))}"),
                ("extended", ["-E"], f"^{escaped(line[:8])}.*{escaped(line[-3:])}$"),
                ("extended", ["-E"], rf"\<({word()}|{word()})s?\b"),
                ("basic", ["-G"], escaped(piece(line), r"\.[*^$") + rf"\|\({word()}\)\{{1,2\}} \+"),
                ("non-ASCII", ["-F"], piece(rng.choice(foreign), True)),
                ("non-ASCII", ["-E"], blurred(piece(rng.choice(foreign), True), rng)),
                ("non-ASCII", ["-F", "-i"], piece(rng.choice(cased or foreign), True).swapcase()),
            ]
        )
        yield kind, flags + rng.choice([[], [], ["-i"]]) + rng.choice(PRINTING), pattern


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patterns", type=int, default=150, help="random ones, for each corpus")
    failures = 0
    with setup(parser) as it:
        for name in ["docs", "tract"]:
            folder, rng = it.corpus(name), random.Random(it.options.seed)
            # At the host's own path, so that both print the same names.
            store = it.imported(name, [str(folder)])
            files = sorted((str(path) for path in folder.rglob("*") if path.is_file()), key=os.fsencode)
            lines = [
                line for text in texts(folder).values() for line in text.split("\n") if 8 < len(line) < 200
            ]
            kinds, matched = Counter[str](), 0
            with server(it.fs(store, "serve")):
                for kind, flags, pattern in cases(lines, it.options.patterns, rng):
                    words = [*flags, "-e", pattern]
                    utf8 = {**os.environ, "LC_ALL": "C.UTF-8"}
                    gnu = subprocess.run(["grep", *words, *files], capture_output=True, env=utf8)
                    ours = subprocess.run(it.fs(store, "grep", *words, folder), capture_output=True)
                    binary = [re.findall(rb".*binary file matches", one.stderr) for one in (gnu, ours)]
                    kinds[kind] += 1
                    matched += gnu.returncode == 0
                    if (gnu.returncode, gnu.stdout, binary[0]) != (ours.returncode, ours.stdout, binary[1]):
                        failures += 1
                        odd = set(gnu.stdout.splitlines() + binary[0]) ^ set(
                            ours.stdout.splitlines() + binary[1]
                        )
                        print(
                            f"DIFFERS {words}: exit {gnu.returncode} and {ours.returncode}, {len(odd)} lines"
                        )
                        print("  ", [line[-160:].decode(errors="replace") for line in sorted(odd)[:2]])
            print(f"{name}: {kinds.total()} patterns, of which {matched} match: {dict(kinds)}")
    print(f"{failures} differ from GNU grep")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
