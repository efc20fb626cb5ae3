"""Each edit undoes the fault that it is made for, on simulated plants."""

import numpy as np
import pytest

import phytomer
from phytomer.cloud import NOT_PLANT, STEM, Organ
from phytomer.editing.lasso import select_lasso_points
from phytomer.editing.operations import LabelEditor, Labels
from phytomer.errors import CloudError


@pytest.fixture(scope="module")
def rapeseed():
    return phytomer.simulate_rapeseed(siliques=20, spacing=0.2)


def create_editor(plant, lost_number=None, host=None):
    """Return an editor of `plant` in which the instance `lost_number` has joined `host`."""
    organ, instance = plant.organ.copy(), plant.instance.copy()
    if lost_number:
        is_lost = instance == lost_number
        organ[is_lost], instance[is_lost] = host if host <= STEM else organ[is_lost], host
    primary_class = Organ.SILIQUE if Organ.SILIQUE in organ else Organ.LEAF
    stem_points = plant.cloud.points[plant.instance == STEM]
    base = stem_points[stem_points[:, 2].argmin()]
    return LabelEditor(plant.cloud.points, Labels(organ, instance), primary_class, base)


def find_tip(plant, number):
    """Return the index of the point of the instance `number` that is farthest from the stem."""
    indices, points = np.flatnonzero(plant.instance == number), plant.cloud.points
    stem_points = points[plant.instance == STEM][::10]
    distances = np.linalg.norm(points[indices, None] - stem_points, axis=2).min(axis=1)
    return int(indices[distances.argmax()])


def compute_iou(plant, number, labels):
    """Return the IoU of the true instance `number` with the organ that `labels` give its tip."""
    expected = plant.instance == number
    actual = labels.instance == labels.instance[find_tip(plant, number)]
    return (expected & actual).sum() / (expected | actual).sum()


@pytest.mark.parametrize("numbers", [(5, 6), (2, 6), (4, 5)])
def test_split_separates_two_leaves_of_any_sizes(maize, numbers):
    labels = create_editor(maize, *numbers).split_organ([find_tip(maize, n) for n in numbers])
    assert min(compute_iou(maize, number, labels) for number in numbers) > 0.85


@pytest.mark.parametrize("host", [NOT_PLANT, STEM, 5])
def test_add_recovers_a_leaf_from_any_host(maize, host):
    labels = create_editor(maize, 4, host).add_organ(find_tip(maize, 4))
    assert compute_iou(maize, 4, labels) > 0.85
    assert labels.organ[find_tip(maize, 4)] == Organ.LEAF


def test_split_and_add_recover_siliques(rapeseed):
    split_ious, add_ious = [], []
    for number in range(2, 12):
        tips = [find_tip(rapeseed, number), find_tip(rapeseed, number + 1)]
        labels = create_editor(rapeseed, number, number + 1).split_organ(tips)
        split_ious.append(compute_iou(rapeseed, number, labels))
        labels = create_editor(rapeseed, number, STEM).add_organ(tips[0])
        add_ious.append(compute_iou(rapeseed, number, labels))
    assert np.median(split_ious) > 0.95 and np.median(add_ious) > 0.8


def test_merge_keeps_the_largest_organ_or_the_stem(maize):
    editor, largest = create_editor(maize), np.bincount(maize.instance)[2:].argmax() + 2
    tips = [find_tip(maize, 2), find_tip(maize, largest)]
    assert set(editor.merge_organs(tips).instance[tips]) == {largest}
    labels = editor.merge_organs([*tips, int(np.argmax(maize.instance == STEM))])
    assert set(labels.instance[tips]) == set(labels.organ[tips]) == {STEM}
    assert np.array_equal(editor.labels.instance, maize.instance)


def test_invalid_edits_are_refused(maize):
    editor, tip = create_editor(maize), find_tip(maize, 3)
    stem_point = int(np.argmax(maize.instance == STEM))
    for apply_edit, message in (
        (lambda: editor.merge_organs([tip, tip]), "two or more different organs"),
        (lambda: editor.split_organ([tip, tip]), "two different tips"),
        (lambda: editor.split_organ([tip, stem_point]), "on the stem"),
        (lambda: editor.set_class([stem_point], Organ.LEAF), "keep their class"),
        (lambda: editor.set_class([tip], Organ.SILIQUE), "cannot have the class silique"),
        (lambda: editor.relabel_points(maize.instance < 0, Organ.STEM), "holds no points"),
    ):
        with pytest.raises(CloudError, match=message):
            apply_edit()


def test_lasso_selects_a_concave_polygon_at_any_depth():
    points = np.random.default_rng(0).uniform(-1, 3, (2000, 3))
    polygon = np.array([[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]], float)
    mask = select_lasso_points(points + 1e6, np.full(3, 1e6), np.eye(3)[[0, 2]], polygon)
    x, _, z = points.T
    expected = (x > 0) & (z > 0) & (x < 2) & (z < 2) & ((x < 1) | (z < 1))
    assert np.count_nonzero(mask != expected) <= 2
