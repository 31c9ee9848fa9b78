"""Draws the error of head-predict after a restart, with and without its store, as SVG."""

import math
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT, LEFT, TOP, GAP = 300, 170, 56, 34, 70
RESUMED, COLD = "#1f6fb2", "#c8551b"


@dataclass(frozen=True)
class Panel:
    """The RMS error in degrees, in equal bins over `seconds`."""

    title: str
    seconds: float
    resumed: list[float]
    cold: list[float]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def draw(panel: Panel) -> list[str]:
    peak = max(panel.resumed + panel.cold)
    power = 10.0 ** math.floor(math.log10(peak / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if 5 * power * factor >= peak)
    lines = math.ceil(peak / step)
    parts = [text(WIDTH / 2, -14, panel.title), text(WIDTH / 2, HEIGHT + 36, "seconds since the restart")]
    for line in range(lines + 1):
        y = HEIGHT * (1 - line / lines)
        parts += [
            f'<path d="M0 {y:.1f}H{WIDTH}" stroke="#ddd"/>',
            text(-6, y + 4, f"{line * step:g}°", "end"),
        ]
    parts += [text(WIDTH * s / panel.seconds, HEIGHT + 18, str(s)) for s in range(int(panel.seconds) + 1)]
    curves = [("cold start", panel.cold, COLD), ("resumed from the store", panel.resumed, RESUMED)]
    for row, (name, values, colour) in enumerate(curves):
        points = " ".join(
            f"{WIDTH * (at + 0.5) / len(values):.1f},{HEIGHT * (1 - value / (lines * step)):.1f}"
            for at, value in enumerate(values)
        )
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(WIDTH, 14 + 15 * row, name, "end", colour))
    return parts


def plot(panels: list[Panel]) -> str:
    width, height = LEFT + len(panels) * (WIDTH + GAP) - GAP + 20, TOP + HEIGHT + 48
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="sans-serif" font-size="12">',
        "<title>RMS error of head-predict after a restart</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for index, panel in enumerate(panels):
        parts += [f'<g transform="translate({LEFT + index * (WIDTH + GAP)} {TOP})">', *draw(panel), "</g>"]
    return "\n".join([*parts, "</svg>", ""])
