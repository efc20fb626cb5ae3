"""Encoding of the topology as a multiscale tree graph, in OpenAlea's MTG format.

The scales are the plant (P), its axes (A), and the internodes (I) with the organs that they bear.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from phytomer.export.model import Axis, OrganModel, PlantModel
from phytomer.geometry.curves import compute_arc_lengths, evaluate_curve
from phytomer.traits.table import Row

ORGAN_SYMBOLS = {"leaf": "L", "silique": "S", "ear": "E", "tassel": "T"}
INTEGER_FEATURES = ("instance", "rank", "track_id")
ORGAN_FEATURES = (*INTEGER_FEATURES, "length", "width", "area", "angle", "azimuth")
FEATURES = ("XX", "YY", "ZZ", "TopDia", *ORGAN_FEATURES)
# An axis is projected onto at this many points, so a node is placed to 0.1% of its length.
PROJECTION_COUNT = 501


class Entity(NamedTuple):
    """One line of the MTG's code: its indentation `depth`, its relation and label, and features."""

    depth: int
    code: str
    features: Row


def encode_mtg(model: PlantModel) -> bytes:
    """Return the MTG file of `model`. Positions are the entities' distal ends, with z up."""
    entities = [Entity(0, "/P1", _describe_position(np.zeros(3)))]
    entities += _iterate_axis_entities(model, model.axes[0], 0)
    column_count = max(entity.depth for entity in entities) + 1
    organ_symbols = ",".join(ORGAN_SYMBOLS.values())
    rows = [
        [f"# phytomer plant topology; unit: {model.unit}; up: z"],
        ["CODE:", "FORM-A"],
        ["CLASSES:"],
        ["SYMBOL", "SCALE", "DECOMPOSITION", "INDEXATION", "DEFINITION"],
        ["$", "0", "FREE", "FREE", "IMPLICIT"],
        ["P", "1", "CONNECTED", "FREE", "EXPLICIT"],
        ["A", "2", "FREE", "FREE", "EXPLICIT"],
        *([symbol, "3", "NONE", "FREE", "EXPLICIT"] for symbol in ("I", *ORGAN_SYMBOLS.values())),
        ["DESCRIPTION:"],
        ["LEFT", "RIGHT", "RELTYPE", "MAX"],
        ["A", "A", "+", "?"],
        ["I", "I", "<", "1"],
        ["I", f"I,{organ_symbols}", "+", "?"],
        ["FEATURES:"],
        ["NAME", "TYPE"],
        *([name, "INT" if name in INTEGER_FEATURES else "REAL"] for name in FEATURES),
        ["MTG:"],
        ["ENTITY-CODE", *[""] * (column_count - 1), *FEATURES],
    ]
    for depth, code, features in entities:
        topology = [code if column == depth else "" for column in range(column_count)]
        rows.append(topology + [_format_number(features.get(name)) for name in FEATURES])
    return "".join("\t".join(row) + "\n" for row in rows).encode()


def _iterate_axis_entities(model: PlantModel, axis: Axis, depth: int) -> Iterator[Entity]:
    """Yield `axis`, at the indentation `depth`, with an internode below each lateral."""
    samples = evaluate_curve(
        np.column_stack([axis.curve, axis.radii]), np.linspace(0, 1, PROJECTION_COUNT)
    )
    arc_lengths = compute_arc_lengths(samples[:, :3])

    def locate_node(points: np.ndarray) -> int:
        """Return the index of the sample that is nearest to any of `points` (N, 3)."""
        points = points[:: len(points) // 200 + 1]
        return int(np.square(samples[:, None, :3] - points).sum(axis=2).min(axis=1).argmin())

    nodes: list[tuple[int, Axis | OrganModel | None]] = [
        (locate_node(child.curve[:1]), child) for child in model.axes if child.parent == axis.number
    ]
    organs = [organ for organ in model.organs if organ.axis_number == axis.number]
    organs.sort(key=lambda organ: organ.row.get("rank") or 0)
    last_leaf_index = 0
    for organ in organs:
        index = locate_node(organ.points if organ.centerline is None else organ.centerline[:1])
        if organ.row.get("rank"):  # A leaf in the whorl is visible from below its node.
            index = last_leaf_index = max(index, last_leaf_index)
        nodes.append((index, organ))
    nodes.sort(key=lambda node: node[0])
    if not nodes or nodes[-1][0] < PROJECTION_COUNT - 1:
        nodes.append((PROJECTION_COUNT - 1, None))

    yield Entity(depth, f"{'+' if depth else '^/'}A{axis.number}", {"length": arc_lengths[-1]})
    previous_index = 0
    for number, (index, lateral) in enumerate(nodes, 1):
        length = arc_lengths[index] - arc_lengths[previous_index]
        features = {"TopDia": 2 * samples[index, 3], "length": length}
        relation = "^/" if number == 1 else "^<"
        yield Entity(depth, f"{relation}I{number}", features | _describe_position(samples[index]))
        previous_index = index
        if isinstance(lateral, Axis):
            yield from _iterate_axis_entities(model, lateral, depth + 1)
        elif lateral:
            yield _describe_organ(lateral, samples[index, :3], depth + 1)


def _describe_organ(organ: OrganModel, node: np.ndarray, depth: int) -> Entity:
    """Return the entity of `organ`, which is borne at the position `node` (3,)."""
    row = organ.row
    tip = organ.points[np.square(organ.points - node).sum(axis=1).argmax()]
    tip = tip if organ.centerline is None else organ.centerline[-1]
    features = {name: row.get(name) for name in ORGAN_FEATURES} | _describe_position(tip)
    return Entity(depth, f"+{ORGAN_SYMBOLS[row['organ']]}{row['instance']}", features)


def _describe_position(point: np.ndarray) -> Row:
    return dict(zip(("XX", "YY", "ZZ"), point[:3], strict=True))


def _format_number(value: float | None) -> str:
    """Format `value` without an exponent: OpenAlea's parser takes its plus sign for a branch."""
    if value is None:
        return ""
    return np.format_float_positional(value, 6, fractional=False, trim="-")
