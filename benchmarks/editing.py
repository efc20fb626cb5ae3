"""How many edits make right the real plants that are wrong under cross-validation.

A script stands in for the user. It reads the true labels only to choose where to click.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.common import CROP_SETS, MAIZE_SETS, load_scans, print_table
from phytomer.cloud import FIRST_ORGAN, STEM, Organ
from phytomer.editing.operations import LabelEditor, Labels
from phytomer.editing.surface_graph import SurfaceGraph
from phytomer.errors import CloudError
from phytomer.evaluation.shoot_metrics import score_shoot
from phytomer.geometry.neighbors import KDTree

MAX_EDIT_COUNT = 3
# An organ is missed if its match has a lower IoU.
MIN_IOU = 0.5


def main() -> None:
    rng, results = np.random.default_rng(1), []
    for scan in load_scans(MAIZE_SETS + CROP_SETS):
        try:
            plant = (rotated := scan.rotate_randomly(rng)).segment()
        except CloudError:  # There are no labels to edit, so it stays wrong.
            results.append((f"{scan.name} (failed)", MAX_EDIT_COUNT + 1))
            continue
        if not scan.score(plant).is_right:
            labels = Labels(plant.organ, plant.instance)
            editor = LabelEditor(rotated.points, labels, Organ.LEAF, plant.base)
            results.append((scan.name, count_edits(editor, scan.ground_truth)))
    rows = []
    for name, prefix in (("maize", "maize"), ("other crops", "crops"), ("all", "")):
        counts = np.array([count for scan_name, count in results if scan_name.startswith(prefix)])
        totals = [np.sum(counts <= limit) for limit in range(1, MAX_EDIT_COUNT + 1)]
        rows.append([name, len(counts), *totals, f"{totals[-1] / len(counts):.0%}"])
    header = ["Plants", "Wrong", "Right after 1 edit", "After 2", "After 3", "Right after 3"]
    print_table("Edits that make a wrong plant right", header, rows)
    print("\nStill wrong:", ", ".join(name for name, count in results if count > MAX_EDIT_COUNT))


def count_edits(editor: LabelEditor, ground_truth: np.ndarray) -> int:
    """Return the edits that make `editor`'s labels right; `MAX_EDIT_COUNT` + 1 if those do not.

    The first proposed edit that is not refused is kept, whatever its result: there is no undo.
    """
    for edit_count in range(1, MAX_EDIT_COUNT + 1):
        for apply_edit in propose_edits(editor, ground_truth):
            with suppress(CloudError):
                editor = replace(editor, labels=apply_edit())
                break
        if score_shoot(editor.labels.instance, ground_truth).is_right:
            return edit_count
    return MAX_EDIT_COUNT + 1


def propose_edits(editor: LabelEditor, truth: np.ndarray) -> Iterator[Callable[[], Labels]]:
    """Yield the edits that a user would try: for spurious organs, missed ones, then borders."""
    points, instance = editor.points, editor.labels.instance
    overlap = np.zeros((truth.max() + 1, instance.max() + 1))
    np.add.at(overlap, (truth, instance), 1)
    true_sizes, sizes = overlap.sum(axis=1), overlap.sum(axis=0)
    iou = overlap / np.maximum(true_sizes[:, None] + sizes - overlap, 1)
    rows, columns = linear_sum_assignment(iou[FIRST_ORGAN:, FIRST_ORGAN:], maximize=True)
    pairs = zip(rows + FIRST_ORGAN, columns + FIRST_ORGAN, strict=True)
    # A predicted organ that lies mostly on another true organ is not a match.
    matches = {
        row: column
        for row, column in pairs
        if overlap[row, column] and overlap[STEM:, column].argmax() + STEM == row
    }
    true_organs = {column: row for row, column in matches.items()}

    def click_organ(number: int) -> int:
        return int(np.argmax(instance == number))

    def click_tip(true_number: int, host: int) -> int:
        """Return the point of `host` in the true leaf that is farthest from that leaf's collar."""
        indices = np.flatnonzero(truth == true_number)
        graph = SurfaceGraph(points[indices], 1000)
        collar = KDTree(points[truth == STEM]).query(1, points[indices]).distance.argmin()
        distances = graph.compute_paths([graph.node_index[collar]]).distance[graph.node_index]
        return indices[np.where(instance[indices] == host, distances, -1).argmax()]

    spurious = [n for n in np.flatnonzero(sizes) if n >= FIRST_ORGAN and n not in true_organs]
    owners = {number: overlap[:, number].argmax() for number in spurious}
    for owner in dict.fromkeys(owners.values()):
        clicks = [click_organ(number) for number in spurious if owners[number] == owner]
        if owner in matches:
            yield partial(editor.merge_organs, [click_organ(matches[owner]), *clicks])
        elif owner < FIRST_ORGAN:
            yield partial(editor.set_class, clicks, Organ(owner))
    leaves = [number for number in np.flatnonzero(true_sizes) if number >= FIRST_ORGAN]
    for leaf in sorted(leaves, key=lambda n: iou[n, matches[n]] if n in matches else -1):
        match = matches.get(leaf)
        if match and iou[leaf, match] > 0.8:
            break
        host = np.where(np.arange(len(sizes)) == match, -1, overlap[leaf]).argmax()
        if not overlap[leaf, host]:
            continue
        if host in true_organs:
            other_tip = click_tip(true_organs[host], host)
            yield partial(editor.split_organ, [other_tip, click_tip(leaf, match or host)])
        if not match or iou[leaf, match] < MIN_IOU:
            yield partial(editor.add_organ, click_tip(leaf, host))
