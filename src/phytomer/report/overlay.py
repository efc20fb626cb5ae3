"""Keyframes with the reconstructed cloud drawn over them, which shows what the cloud lacks."""

from base64 import b64encode

import cv2
import numpy as np

from phytomer.cloud import FIRST_ORGAN, SUPPORT_FIELD, Organ
from phytomer.reconstruction.capture.decoding import apply_orientation
from phytomer.reconstruction.pipeline import Reconstruction
from phytomer.report.page import LEAF_COLORS

PLANT_COLOR, SUPPORT_COLOR, STEM_COLOR = (255, 0, 255), (170, 140, 100), (255, 235, 0)
OPACITY, MAX_POINTS, JPEG_QUALITY = 0.65, 400_000, 80
# Closes the gaps between the points of one surface without widening a thin organ.
CLOSING_KERNEL = np.ones((3, 3), np.uint8)


def render_overlays(
    cloud: Reconstruction, organ: np.ndarray | None = None, instance: np.ndarray | None = None
) -> list[str]:
    """Return a JPEG data URL for each of `cloud.keyframes`, coloured by any (N,) labels.

    The keyframe is grey, so that a green leaf cannot be mistaken for one drawn in green.
    """
    colors = np.tile(np.array(PLANT_COLOR, np.uint8), (len(cloud), 1))
    if organ is not None and instance is not None:
        colors = np.array(LEAF_COLORS, np.uint8)[(instance - FIRST_ORGAN) % len(LEAF_COLORS)]
        colors[organ == Organ.STEM], colors[organ == Organ.NOT_PLANT] = STEM_COLOR, SUPPORT_COLOR
    colors[cloud.fields[SUPPORT_FIELD] > 0] = SUPPORT_COLOR
    stride, urls = len(cloud) // MAX_POINTS + 1, []
    for rgb, projection, orientation in cloud.keyframes:
        projected = cloud.points[::stride] @ projection[:, :3].T + projection[:, 3]
        order = np.argsort(-projected[:, 2])  # Nearer points are drawn last.
        pixels = (projected[order, :2] / np.maximum(projected[order, 2:], 1e-9)).round()
        inside = ((pixels >= 0) & (pixels < rgb.shape[1::-1])).all(axis=1)
        (columns, rows), depth_ranks = pixels[inside].astype(int).T, np.full(rgb.shape[:2], -1.0)
        depth_ranks[rows, columns] = np.flatnonzero(inside)
        ranks = cv2.morphologyEx(depth_ranks, cv2.MORPH_CLOSE, CLOSING_KERNEL).astype(int)
        gray = cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        painted = np.where(ranks[..., None] >= 0, colors[::stride][order[ranks]], gray)
        blended = apply_orientation(
            cv2.addWeighted(painted, OPACITY, gray, 1 - OPACITY, 0), orientation
        )
        encoded = cv2.imencode(
            ".jpg", blended[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
        )[1]
        urls.append(f"data:image/jpeg;base64,{b64encode(encoded.tobytes()).decode()}")
    return urls
