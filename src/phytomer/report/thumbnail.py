"""Orthographic side-view thumbnails, rendered by point splatting from back to front."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

from phytomer.report.preview import Preview

MARGIN = 0.05
# The image is rendered this many times larger and then downsampled, for antialiasing.
SUPERSAMPLING = 2
# Depth cue: the farthest points are blended with white by this weight.
MAX_FOG = 0.35
LINE_BRIGHTNESS = 0.6  # A centreline is a darker shade of its organ, which shows on a dark page.


def build_image_projection(preview: Preview) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from points (N, 3) to their positions (N, 2) in `preview`'s thumbnail.

    Positions are fractions of the image's side, from its top left corner.
    """
    x, _, z = preview.points.T
    center = np.array([x.min() + x.max(), z.min() + z.max()]) / 2
    scale = (1 - 2 * MARGIN) / (max(np.ptp(x), np.ptp(z)) or 1)
    return lambda points: (points[:, ::2] - center) * (scale, -scale) + 0.5


def render_thumbnail(preview: Preview, size: int, is_transparent: bool = False) -> bytes:
    """Render `preview` as a PNG of `size` x `size` pixels, facing the plant's widest plane.

    The background is white, or transparent if `is_transparent`, so that it suits a dark page too.
    """
    canvas_size = size * SUPERSAMPLING
    depth, project_points = preview.points[:, 1], build_image_projection(preview)

    def project_to_pixels(points: np.ndarray) -> np.ndarray:
        return project_points(points) * canvas_size

    # Splats are larger in a sparser cloud, so that leaves look solid.
    splat_size = int(
        np.clip(preview.point_size * canvas_size / np.sqrt(len(depth)), 2, MARGIN * canvas_size)
    )
    order = np.argsort(-depth)
    column, row = (project_to_pixels(preview.points[order]) - splat_size / 2).astype(np.intp).T
    fog_weights = np.linspace(MAX_FOG, 0, len(order))[:, None]
    colors = np.full((len(order), 4), 255, np.uint8)
    colors[:, :3] = preview.colors[preview.instance[order]] * (1 - fog_weights) + 255 * fog_weights
    canvas = np.full(canvas_size * canvas_size, 0x00FFFFFF, np.uint32)  # Transparent white.
    splat_offsets = (np.arange(splat_size)[:, None] * canvas_size + np.arange(splat_size)).ravel()
    canvas[((row * canvas_size + column)[:, None] + splat_offsets).ravel()] = colors.view(
        np.uint32
    ).repeat(splat_size * splat_size)
    mode, raw_mode = ("RGBA", "RGBA") if is_transparent else ("RGB", "RGBX")
    image = Image.frombytes(mode, (canvas_size, canvas_size), canvas.tobytes(), "raw", raw_mode)
    drawing = ImageDraw.Draw(image)
    for number, line in preview.centerlines.items():
        color = preview.colors[min(number, len(preview.colors) - 1)] * LINE_BRIGHTNESS
        pixels = project_to_pixels(line).ravel().tolist()
        drawing.line(pixels, tuple(color.astype(int).tolist()), SUPERSAMPLING)
    png_buffer = io.BytesIO()
    image.reduce(SUPERSAMPLING).save(png_buffer, "PNG", compress_level=1)
    return png_buffer.getvalue()
