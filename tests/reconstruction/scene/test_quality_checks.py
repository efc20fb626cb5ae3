"""The completeness check of a dense cloud against its silhouettes."""

import cv2
import numpy as np

from phytomer.reconstruction.masking.masked_views import SILHOUETTE_PIXEL_SIZE, Silhouettes
from phytomer.reconstruction.scene.completeness import check_completeness
from phytomer.reconstruction.scene.quality_checks import check_compression

STEM = np.linspace((0.2, 0, 0), (0.2, 0, 0.6), 1000)
BRANCH = np.linspace((0.2, 0, 0.3), (0.38, 0, 0.5), 500)
PROJECTION = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, SILHOUETTE_PIXEL_SIZE]])


def make_silhouettes(*views):
    """Return an orthographic silhouette for each of `views`, a list of line segments."""
    masks = np.zeros((len(views), 320, 200), np.uint8)
    for mask, segments in zip(masks, views, strict=True):
        for segment in segments:
            endpoints = (segment[[0, -1]][:, [0, 2]] / SILHOUETTE_PIXEL_SIZE).round().astype(int)
            cv2.line(mask, *endpoints.tolist(), 1, 2)
    return Silhouettes(masks > 0, np.array([PROJECTION] * len(views)), np.array(2))


def test_branch_in_the_images_but_not_in_the_cloud_warns():
    silhouettes = make_silhouettes(*[[STEM, BRANCH]] * 4)
    assert not list(check_completeness(np.vstack([STEM, BRANCH]), STEM[0], silhouettes))
    (warning,) = check_completeness(STEM, STEM[0], silhouettes)
    assert "part of the plant is missing" in warning


def test_neighbor_that_overlaps_in_some_views_is_tolerated():
    neighbor = STEM - (0.15, 0, 0)
    silhouettes = make_silhouettes([STEM, BRANCH], *[[STEM, neighbor]] * 3)
    assert not list(check_completeness(STEM, STEM[0], silhouettes))


def test_stem_that_ends_above_the_soil_warns():
    (warning,) = check_completeness(STEM[200:], STEM[0], make_silhouettes([STEM[200:]]))
    assert "does not reach the soil" in warning


def test_stem_with_a_missing_section_warns():
    broken = np.vstack([STEM[:200], STEM[300:]])
    (warning,) = check_completeness(broken, STEM[0], make_silhouettes([STEM[:200], STEM[300:]]))
    assert "does not reach the soil" in warning


def test_leaf_without_its_petiole_warns():
    parts = [STEM, BRANCH[250:]]
    (warning,) = check_completeness(np.vstack(parts), STEM[0], make_silhouettes(parts))
    assert "not joined" in warning


def test_heavy_compression_warns_only_for_thin_organs():
    (warning,) = check_compression(bits_per_frame=50_000, organ_width=3)
    assert "messenger" in warning
    assert not [*check_compression(50_000, 30), *check_compression(400_000, 3)]
