"""Every case, with random shapes and attributes, at every opset, against its oracle."""

import unittest
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
from builder import NEWEST, Builder, Case
from cases import CASES
from harness import SEEDS, Results, difference, expected

# How many times each case is drawn in a round, over all its opsets.
DRAWS = 20


@dataclass
class Draw:
    label: str
    builder: Builder
    wanted: Results


def draw(case: Case, label: str, opset: int, prefix: str) -> Draw | None:
    """Nothing if the oracle refuses the model, or gives what no port can carry."""
    b = Builder(label, opset, prefix)
    results = case.build(b)
    b.output(*([results] if isinstance(results, str) else results))
    try:
        wanted = expected(b, b.model(), case.by_reference)
    except Exception:  # noqa: BLE001 (the oracles raise many kinds)
        return None
    is_plain = all(x.size > 0 and np.abs(x.astype(np.float64)).max() < 1e30 for x in wanted.values())
    return Draw(label, b, wanted) if is_plain else None


def failures(opset: int, draws: list[Draw]) -> list[str]:
    """Runs the draws as one model, and halves that until each failure stands alone."""
    b = Builder("", opset)
    b.output(b.node("Neg", b.floats([1], live=True)))
    for one in draws:
        b.absorb(one.builder)
    found = difference(b, b.model(), {name: x for one in draws for name, x in one.wanted.items()})
    if not found:
        return []
    if len(draws) == 1:
        return [f"{draws[0].label}: {found}\n{onnx.printer.to_text(draws[0].builder.graph)[-1500:]}"]
    middle = len(draws) // 2
    alone = failures(opset, draws[:middle]) + failures(opset, draws[middle:])
    return alone or [f"{len(draws)} cases together, from {draws[0].label}: {found}"]


class Operators(unittest.TestCase):
    def test_every_case_agrees_with_its_oracle(self) -> None:
        compared: Counter[str] = Counter()
        for seed in SEEDS:
            by_opset: dict[int, list[Draw]] = {opset: [] for opset in range(9, NEWEST + 1)}
            for case in CASES:
                for number in range(DRAWS):
                    opset = case.opsets[(seed * DRAWS + number) % len(case.opsets)]
                    label = f"{case.build.__name__}, seed {seed}, draw {number}, opset {opset}"
                    if one := draw(case, label, opset, f"c{len(by_opset[opset])}_"):
                        by_opset[opset].append(one)
                        compared[case.build.__name__] += 1
            for opset, draws in by_opset.items():
                with self.subTest(seed=seed, opset=opset):
                    if found := failures(opset, draws):
                        self.fail("\n\n".join(found))
        print(f"compared {compared.total()} graphs of {len(CASES)} cases")
        rare = [c.build.__name__ for c in CASES if compared[c.build.__name__] < DRAWS * len(SEEDS) / 4]
        self.assertEqual(rare, [], "the oracle refuses most draws of these cases")
