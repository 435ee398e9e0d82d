"""A run's ratios over TCP as a bar chart in SVG."""

import math
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from harness.cells import Cell
from harness.report import format_ratio, format_size
from harness.results import TCP_PEERS, Result

_SERIES = {
    "NIXL": (("nixl",), "#9ecae1"),
    "the fastest of libfabric, UCX, NIXL and Redis": (TCP_PEERS, "#08519c"),
}
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW, _BAR = 760, 190, 60, 64, 32, 12


def _ratios(results: Sequence[Result]) -> dict[Cell, list[float]]:
    """For each cell in which all have run, one for each series."""
    rows = {}
    for cell in dict.fromkeys(result.cell for result in results):
        ran = {result.contender: result.median for result in results if result.cell == cell}
        if ran.keys() >= {"farspan-tcp", *TCP_PEERS}:
            rows[cell] = [
                min(cell.speedup(ran["farspan-tcp"], ran[peer]) for peer in peers)
                for peers, _ in _SERIES.values()
            ]
    return rows


def _label(cell: Cell) -> str:
    depth = "latency" if cell.is_latency else f"{cell.depth} in flight"
    return f"{cell.op.capitalize()} {format_size(cell.size)}, {depth}"


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _shapes(rows: dict[Cell, list[float]], bottom: int) -> Iterator[str]:
    most = math.ceil(max(map(max, rows.values())))
    unit = (_WIDTH - _LEFT - _RIGHT) / most
    yield _text(12, 22, "Farspan's speed over loopback TCP, with every byte verified, against")
    for place, (name, (_, colour)) in enumerate(_SERIES.items()):
        yield _box(12 + 80 * place, 34, _BAR, _BAR, colour)
        yield _text(30 + 80 * place, 45, name)
    for tick in range(most + 1):
        x = _LEFT + tick * unit
        yield _box(x, _TOP - 6, 1, bottom - _TOP + 6, "#222" if tick == 1 else "#ddd")
        yield _text(x, bottom + 16, "level" if tick == 1 else str(tick), "middle")
    for row, (cell, ratios) in enumerate(rows.items()):
        top = _TOP + row * _ROW
        yield _text(_LEFT - 8, top + _BAR + 4, _label(cell), "end")
        for place, (ratio, (_, colour)) in enumerate(zip(ratios, _SERIES.values(), strict=True)):
            yield _box(_LEFT, top + place * _BAR, ratio * unit, _BAR, colour)
            end = _LEFT + max(ratio, 1) * unit
            yield _text(end + 5, top + place * _BAR + 10, format_ratio(ratio))


def to_svg(results: Sequence[Result]) -> str | None:
    """None unless Farspan and all its peers ran in some cell."""
    if not (rows := _ratios(results)):
        return None
    bottom = _TOP + len(rows) * _ROW
    height = bottom + 26
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#222">'
    )
    return "\n".join([head, _box(0, 0, _WIDTH, height, "#fff"), *_shapes(rows, bottom), "</svg>\n"])
