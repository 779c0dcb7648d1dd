"""The comparison as an SVG: a panel of bars for each workload, and a group of rows for each wire."""

from html import escape

from tests.benchmarks.page import figure

_LEFT, _TOP, _PANEL, _ROOM_FOR_A_FIGURE, _ROW, _GAP = 124, 84, 156, 52, 19, 30
_INK, _FAINT, _OURS, _THEIRS = "#1f2328", "#59636e", "#0969da", "#afb8c1"


def times(ratio):
    return f"{figure(ratio)}\N{MULTIPLICATION SIGN}"


def _text(x, y, words, *, colour=_INK, bold=False, size=12):
    weight = ' font-weight="bold"' * bold
    return f'<text x="{x:.1f}" y="{y}" fill="{colour}" font-size="{size}"{weight}>{escape(words)}</text>'


def draw(titles, ratios):
    """`ratios` maps `(wire, contender)` to a ratio for each title."""
    heading = "Cost as a multiple of a hand-written aiohttp and json loop"
    note = "Client CPU; wall time for the cold start. Shorter is better. Each column has its own linear scale."
    shapes = [_text(16, 28, heading, bold=True, size=15), _text(16, 47, note, colour=_FAINT)]
    shapes += [_text(_LEFT + column * _PANEL, _TOP - 8, title, bold=True) for column, title in enumerate(titles)]
    scales = [(_PANEL - _ROOM_FOR_A_FIGURE) / max(column) for column in zip(*ratios.values(), strict=True)]
    width, y, last_wire = max(_LEFT + len(titles) * _PANEL + 8, 680), _TOP - 8, None
    for (wire, name), row in ratios.items():
        if wire != last_wire:
            y, last_wire = y + _GAP, wire
            shapes.append(f'<path d="M16 {y - 19}H{width - 16}" stroke="#d1d9e0"/>')
            shapes.append(_text(16, y - 2, wire, bold=True))
        y += _ROW
        is_ours = name == "adk-core"
        style = {"colour": _OURS if is_ours else _FAINT, "bold": is_ours}
        shapes.append(_text(24, y - 3, name, **style))
        for column, (ratio, scale) in enumerate(zip(row, scales, strict=True)):
            x, length, fill = _LEFT + column * _PANEL, max(ratio * scale, 1), _OURS if is_ours else _THEIRS
            shapes.append(f'<rect x="{x}" y="{y - 14}" width="{length:.1f}" height="13" fill="{fill}"/>')
            shapes.append(_text(x + length + 5, y - 3, times(ratio), **style))
    size = f'width="{width}" height="{y + 16}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {y + 16}" role="img"'
            ' font-family="Helvetica, Arial, DejaVu Sans, sans-serif">',
            f"<title>{heading}</title>",
            f'<rect {size} rx="8" fill="#fff"/>',  # Its own ground keeps it legible on a dark page.
            *shapes,
            "</svg>\n",
        ]
    )
