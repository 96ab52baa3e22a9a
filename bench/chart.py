"""Draws speed-ups as an SVG bar chart."""

from __future__ import annotations

from html import escape

WIDTH, LABEL_WIDTH, LONGEST_BAR = 720, 190, 460
TOP, ROW_HEIGHT, BAR_HEIGHT = 48, 28, 18


def bar_chart(title: str, bars: list[tuple[str, float]]) -> str:
    scale = LONGEST_BAR / max(1.0, *(value for _, value in bars))
    bottom = TOP + ROW_HEIGHT * len(bars)
    parity = LABEL_WIDTH + scale
    shapes = [
        f"<title>{escape(title)}</title>",
        # A background of its own keeps the text legible on dark pages.
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
        f'<text x="16" y="28" font-weight="bold">{escape(title)}</text>',
        f'<path d="M{parity:.1f} {TOP - 6}V{bottom}" stroke="#57606a" stroke-dasharray="4 3"/>',
        f'<text x="{parity:.1f}" y="{bottom + 16}" text-anchor="middle" fill="#57606a">PyTorch</text>',
    ]
    for i, (label, value) in enumerate(bars):
        y, length = TOP + ROW_HEIGHT * i, value * scale
        shapes += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length:.1f}" height="{BAR_HEIGHT}" fill="#2f6fb5"/>',
            f'<text x="{LABEL_WIDTH + length + 6:.1f}" y="{y + 14}">{value:.2f}x</text>',
        ]
    size = f'width="{WIDTH}" height="{bottom + 28}" viewBox="0 0 {WIDTH} {bottom + 28}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([opening, *shapes, "</svg>\n"])
