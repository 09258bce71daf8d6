"""The geometry of the page's figures. The template turns it into SVG."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lockstep._report.layers import Section
from lockstep._report.results import GRAVITY, Evidence, NodeInfo, NodeResult


@dataclass
class Plot:
    """Each node's error as a share of its bound, on a logarithmic axis, by layer or in the order of the graph."""

    dots: dict[str, str]
    """A path for each verdict, the gravest last so that it is drawn on top."""
    points: list[tuple[float, float]]
    y_ticks: list[tuple[float, str]]
    x_ticks: list[tuple[float, str]]
    bound: float
    bands: list[tuple[float, float]]
    """The left edge and the width of every other layer."""
    x_title: str
    width: int = 960
    height: int = 290
    left: int = 84
    right: int = 944
    bottom: int = 244


# Errors of zero, and those that no number describes, have rows of their own below and above the axis.
_ZERO_ROW, _AXIS_BOTTOM, _AXIS_TOP, _ENDLESS_ROW = 234.0, 206.0, 42.0, 14.0
_LOWEST_DECADE = -4
_MOST_TICKS = 6
_MOST_STEMS = 3
_DIGIT_WIDTH = 8


def plot(nodes: Sequence[NodeResult], sections: Sequence[Section] = ()) -> Plot:
    order = [index for section in sections for index in section.members] or range(len(nodes))
    places = {index: place for place, index in enumerate(order)}
    decades = [math.log10(node.ratio) for node in nodes if 0 < node.ratio < math.inf]
    low = max(_LOWEST_DECADE, math.floor(min([-1, *decades])))
    high = math.ceil(max([1, *decades]))

    def y_of(decade: float) -> float:
        return round(_AXIS_BOTTOM + (_AXIS_TOP - _AXIS_BOTTOM) * (max(decade, low) - low) / (high - low), 1)

    def x_of(place: float) -> float:
        return round(Plot.left + 8 + (Plot.right - Plot.left - 16) * (place + 0.5) / len(nodes), 1)

    points, dots = [], defaultdict(list)
    for index, node in enumerate(nodes):
        y = _ENDLESS_ROW
        if is_measured(node):
            y = y_of(math.log10(node.ratio)) if node.ratio else _ZERO_ROW
        points.append((x_of(places[index]), y))
        dots[node.verdict].append(f"M{x_of(places[index])} {y}h0")

    step = math.ceil((high - low) / _MOST_TICKS)
    y_ticks = [(y_of(decade), _power_of_ten(decade)) for decade in range(low, high + 1) if decade % step == 0]
    y_ticks.append((_ZERO_ROW, "exact"))
    if not all(map(is_measured, nodes)):
        y_ticks.append((_ENDLESS_ROW, "no measure"))
    stride = _round_stride(len(nodes))
    x_ticks = [(x_of(place - 1), f"{place:,}") for place in range(stride, len(nodes) + 1, stride)]
    x_title = "nodes, in the order of the graph"
    edges = [x_of(end - 0.5) for end in itertools.accumulate((len(each.members) for each in sections), initial=0)]
    spans = list(itertools.pairwise(edges))
    if sections:
        x_ticks = _layer_ticks(sections, spans)
        stems = list(dict.fromkeys(f"{section.layer.stem}N" for section in sections if section.layer))
        x_title = f"nodes, by layer: {', then '.join(stems[:_MOST_STEMS])}{', ...' * (len(stems) > _MOST_STEMS)}"
    return Plot(
        dots={verdict: "".join(dots[verdict]) for verdict in sorted(dots, key=GRAVITY.__getitem__)},
        points=points,
        y_ticks=y_ticks,
        x_ticks=x_ticks,
        bound=y_of(0),
        bands=[(left, round(right - left, 1)) for left, right in spans[1::2]],
        x_title=x_title,
    )


def _layer_ticks(sections: Sequence[Section], spans: Sequence[tuple[float, float]]) -> list[tuple[float, str]]:
    """Each layer's number under its middle, as far as there is room."""
    ticks: list[tuple[float, str]] = []
    for section, (left, right) in zip(sections, spans, strict=True):
        x = round((left + right) / 2, 1)
        if section.layer and (not ticks or x - ticks[-1][0] >= _DIGIT_WIDTH * (len(str(section.layer.number)) + 1)):
            ticks.append((x, str(section.layer.number)))
    return ticks


def is_measured(node: NodeResult) -> bool:
    """Not so for a node that never ran, or whose error is a NaN, a wrong shape or a wrong integer."""
    return math.isfinite(node.ratio) and (node.ratio > 0 or node.verdict == "ok")


def _power_of_ten(decade: int) -> str:
    return f"{10.0**decade:g}" if abs(decade) <= 3 else f"1e{decade}"


def _round_stride(count: int) -> int:
    strides = (digit * int(10**power) for power in range(len(str(count))) for digit in (1, 2, 5))
    return next(stride for stride in strides if count <= 10 * stride)


@dataclass
class Box:
    """A node, or a tensor that enters or leaves the subgraph."""

    title: str
    detail: str
    is_node: bool
    x: float = 0  # Of the centre.
    y: float = 0


@dataclass
class Drawing:
    boxes: list[Box]
    edges: list[str]
    width: float
    height: float
    box_width: int = 150
    box_height: int = 42


_COLUMN, _ROW = 166, 68


def drawing(nodes: Sequence[NodeInfo]) -> Drawing:
    """Lays the nodes out from top to bottom, with each input just above its first reader."""
    boxes, depths, links = _layers(nodes)
    rows: dict[int, list[int]] = defaultdict(list)
    for index, depth in enumerate(depths):
        rows[depth].append(index)

    # An edge that skips rows gets a slot in each of them, so that it passes no box.
    routes, slots = [], [*boxes]
    for source, target in links:
        route = [source]
        for depth in range(depths[source] + 1, depths[target]):
            route.append(len(slots))
            rows[depth].append(len(slots))
            slots.append(Box("", "", is_node=False))
        routes.append([*route, target])
    above = defaultdict(list)
    for route in routes:
        for source, target in itertools.pairwise(route):
            above[target].append(source)

    def span(index: int) -> float:
        return _COLUMN if index < len(boxes) else _COLUMN / 6

    def pull(index: int) -> float:
        return sum(slots[source].x for source in above[index]) / len(above[index]) if above[index] else math.inf

    width = max(sum(map(span, row)) for row in rows.values())
    for depth in sorted(rows):
        x = (width - sum(map(span, rows[depth]))) / 2
        for index in sorted(rows[depth], key=pull):
            slots[index].x, slots[index].y = round(x + span(index) / 2, 1), depth * _ROW + Drawing.box_height / 2 + 2
            x += span(index)
    edges = [_curve([slots[index] for index in route]) for route in routes]
    return Drawing(boxes, edges, width, max(rows) * _ROW + Drawing.box_height + 4)


def _layers(nodes: Sequence[NodeInfo]) -> tuple[list[Box], list[int], list[tuple[int, int]]]:
    """The boxes, the row of each, and the edges between them. The nodes are in the order that they run."""
    boxes: list[Box] = []
    depths: list[int] = []
    links: dict[tuple[int, int], None] = {}
    sources: dict[str, int] = {}

    def add(box: Box, depth: int) -> int:
        boxes.append(box)
        depths.append(depth)
        return len(boxes) - 1

    read = {name for node in nodes for name, _ in node.inputs}
    for node in nodes:
        depth = max((depths[sources[name]] + 1 for name, _ in node.inputs if name in sources), default=1)
        index = add(Box(node.op_type, node.name, is_node=True), depth)
        for name, kind in node.inputs:
            if name:
                if name not in sources:
                    sources[name] = add(Box(name, kind, is_node=False), depth - 1)
                links[sources[name], index] = None
        for name, kind in node.outputs:
            if name in read:
                sources[name] = index
            elif name:
                links[index, add(Box(name, kind, is_node=False), depth + 1)] = None
    return boxes, depths, list(links)


def _curve(stops: list[Box]) -> str:
    half, path = Drawing.box_height / 2, f"M{stops[0].x} {stops[0].y + Drawing.box_height / 2}"
    for start, end in itertools.pairwise(stops):
        middle = (start.y + end.y) / 2
        path += f"C{start.x} {middle} {end.x} {middle} {end.x} {end.y - half}"
        if end is not stops[-1]:
            path += f"V{end.y + half}"
    return path


@dataclass
class ErrorMap:
    """Where in a tensor the wrong values lie, with one unit for each cell."""

    rows: int
    columns: int
    shades: dict[float, str]
    """A path for each opacity."""
    worst: tuple[int, int] | None
    """The column and the row of the worst element."""


_SHADES = 4


def error_map(evidence: Evidence) -> ErrorMap | None:
    if not evidence.error_map or not evidence.total:
        return None
    rows, columns = len(evidence.error_map), len(evidence.error_map[0])
    shades = defaultdict(list)
    for y, row in enumerate(evidence.error_map):
        for x, share in enumerate(row):
            if share > 0:  # One wrong element among thousands must still show.
                shades[(1 + math.ceil(share * _SHADES)) / (1 + _SHADES)].append(f"M{x} {y}h1v1h-1z")
    worst = None
    if evidence.worst is not None and len(evidence.worst.index) == len(evidence.shape):
        flat = 0
        for place, size in zip(evidence.worst.index, evidence.shape, strict=True):
            flat = flat * size + place
        width = evidence.shape[-1] if evidence.shape else 1
        worst = (flat % width * columns // width, flat // width * rows // (evidence.total // width))
    return ErrorMap(rows, columns, {shade: "".join(cells) for shade, cells in shades.items()}, worst)
