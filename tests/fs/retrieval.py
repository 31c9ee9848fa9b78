"""How often `context` delivers a passage and the page that it links to, against top-k BM25 chunks.

The questions come from the corpus's `:ref:` and `:doc:` links, which this script resolves for itself.
docs/benchmarks.md says how they are made and scored.
"""

import argparse
import json
import math
import posixpath
import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from corpora import Session, server, setup, texts

BUDGETS = [8 << 10, 32 << 10]
CHUNK_SIZES = [512, 1024, 2048]
QUESTION_WORDS = 8
LINK = re.compile(r":(ref|doc):`([^`]+)`")

# A file, and the characters of it that were delivered.
Span = tuple[str, int, int]


@dataclass
class Question:
    words: str
    source: str
    link_at: int
    target: str
    target_at: int

    def score(self, spans: list[Span]) -> tuple[bool, bool, bool]:
        """Whether the spans hold the link; that and any of the linked page; that and the place linked to."""

        def holds(name: str, at: int | None) -> bool:
            return any(path == name and (at is None or start <= at < end) for path, start, end in spans)

        first = holds(self.source, self.link_at)
        return first, first and holds(self.target, None), first and holds(self.target, self.target_at)


def tokens(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def questions(files: dict[str, str], names_link: bool, rng: random.Random) -> list[Question]:
    """One for each page that has a usable link, so that no family of pages outweighs the rest."""
    labels = {
        found[1].lower(): (name, found.end())
        for name, text in files.items()
        for found in re.finditer(r"^\.\. _([^:\n]+):$", text, re.MULTILINE)
    }
    made = []
    for name, text in files.items():
        usable = []
        for link in LINK.finditer(text) if not name.startswith("translations/") else []:
            named = " ".join(link[2].rsplit("<", 1)[-1].rstrip(">").split())
            page = posixpath.normpath(posixpath.join("/", posixpath.dirname(name), named))[1:] + ".rst.txt"
            target, at = labels.get(named.lower(), ("", 0)) if link[1] == "ref" else (page, 0)
            paragraph = text[text.rfind("\n\n", 0, link.start()) + 1 :].lstrip("\n").split("\n\n")[0]
            words = sorted(set(re.findall(r"[a-z]{4,}", LINK.sub(" ", paragraph).lower())))
            if target in files and target != name and len(words) >= QUESTION_WORDS:
                # The place linked to is the first prose after the label, or on the page.
                prose = re.compile(r"^[A-Za-z].{40}", re.MULTILINE).search(files[target], at)
                asked = rng.sample(words, QUESTION_WORDS) + (
                    tokens(link[2].split("<")[0]) if names_link else []
                )
                usable.append(
                    Question(" ".join(asked), name, link.start(), target, prose.start() if prose else at)
                )
        made += rng.sample(usable, min(1, len(usable)))
    return made


class Chunks:
    """BM25, with k1 = 1.2 and b = 0.75, over runs of whole lines of about one size."""

    def __init__(self, files: dict[str, str], size: int) -> None:
        self.spans: list[Span] = []
        self.costs: list[int] = []
        self.lengths: list[int] = []
        self.postings: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for name, text in files.items():
            start = 0
            while start < len(text):
                end = text.find("\n", start + size) + 1 or len(text)
                words = tokens(text[start:end])
                for word, times in Counter(words).items():
                    self.postings[word].append((len(self.spans), times))
                self.spans.append((name, start, end))
                self.costs.append(len(text[start:end].encode()))
                self.lengths.append(len(words))
                start = end
        self.mean = sum(self.lengths) / len(self.lengths)

    def ranked(self, query: str) -> list[int]:
        scores: dict[int, float] = defaultdict(float)
        for word in sorted(set(tokens(query))):
            found = self.postings.get(word, [])
            rarity = math.log(1 + (len(self.spans) - len(found) + 0.5) / (len(found) + 0.5))
            for chunk, times in found:
                scores[chunk] += (
                    rarity * times / (times + 1.2 * (0.25 + 0.75 * self.lengths[chunk] / self.mean))
                )
        return sorted(scores, key=scores.__getitem__, reverse=True)[:200]

    def within(self, ranked: list[int], budget: int) -> list[Span]:
        spans = []
        for chunk in ranked:
            if self.costs[chunk] <= budget:
                budget -= self.costs[chunk]
                spans.append(self.spans[chunk])
        return spans


def context(session: Session, files: dict[str, str], query: str, budget: int) -> list[Span]:
    reply = json.loads(session.ask({"context": {"target": query, "budget": budget}}, as_json=True))
    if reply["bytes"] > budget:
        raise RuntimeError(f"{reply['bytes']} bytes for a budget of {budget}")
    spans = []
    for section in reply["sections"]:
        name = section["path"].removeprefix("/docs/")
        start = sum(len(line) + 1 for line in files[name].split("\n")[: section["line"] - 1])
        spans.append((name, start, start + len(section["text"])))
    return spans


def main() -> None:
    with setup(argparse.ArgumentParser(description=__doc__)) as it:
        files, store = texts(it.corpus("docs")), it.imported("docs", ["/docs"])
        peers = {f"BM25, chunks of {size}": Chunks(files, size) for size in CHUNK_SIZES}
        print("| Question | Budget | Method | Passage | And the page | And the place |\n" + "|---" * 6 + "|")
        with server(it.fs(store, "serve")) as (_, address):
            session = Session(address)
            for names_link in [False, True]:
                asked = questions(files, names_link, random.Random(it.options.seed))
                ranks = {name: [peer.ranked(one.words) for one in asked] for name, peer in peers.items()}
                kind = f"{len(asked)} {'with' if names_link else 'without'} the link's text"
                for budget in BUDGETS:
                    results = {"`context`": [context(session, files, one.words, budget) for one in asked]}
                    results |= {
                        name: [peers[name].within(one, budget) for one in ranks[name]] for name in peers
                    }
                    for method, delivered in results.items():
                        scores = [one.score(spans) for one, spans in zip(asked, delivered, strict=True)]
                        shares = " | ".join(
                            f"{sum(hits) / len(asked):.0%}" for hits in zip(*scores, strict=True)
                        )
                        print(f"| {kind} | {budget >> 10} KiB | {method} | {shares} |")


if __name__ == "__main__":
    main()
