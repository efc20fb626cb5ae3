"""The printed scale marker: a board of six ArUco squares at known distances from each other."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from phytomer.errors import SettingError
from phytomer.io.atomic import open_atomic
from phytomer.settings.reconstruction import MARKER_SQUARE_CM, MarkerSettings

DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
CELLS_PER_SIDE = 6  # Along a square's side, with its black border.
PITCH_CM = 8.4
# The squares' centres by ArUco ID, in cm to the right of and below the centre of the page.
SQUARE_CENTERS = PITCH_CM * np.array([(x, y) for y in (-1, 0, 1) for x in (-0.5, 0.5)])
PAPER_CM = {"a4": (21.0, 29.7), "letter": (21.59, 27.94)}
DOTS_PER_CM = 120  # A square and its cells are then whole numbers of dots.
CAPTION = (
    f"phytomer marker. Print at 100%: each black square must be {MARKER_SQUARE_CM:g} cm wide. "
    "Lay it flat beside the pot."
)


def render_square(marker_id: int, side: int = CELLS_PER_SIDE) -> np.ndarray:
    """Render the square `marker_id` as a (side, side) image, 0 for black and 255 for white."""
    return cv2.aruco.generateImageMarker(DICTIONARY, marker_id, side)


def write_marker_board(path: Path, settings: MarkerSettings) -> None:
    """Write the board to `path` as a PDF or a PNG that prints at its true size."""
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in ("pdf", "png"):
        raise SettingError(f"{path} must end in .pdf or .png")
    width, height = (round(side * DOTS_PER_CM) for side in PAPER_CM[settings.paper])
    page, side = Image.new("1", (width, height), 1), round(MARKER_SQUARE_CM * DOTS_PER_CM)
    for marker_id, center in enumerate(SQUARE_CENTERS):
        left, top = np.round(center * DOTS_PER_CM).astype(int) - side // 2
        page.paste(
            Image.fromarray(render_square(marker_id, side)), (width // 2 + left, height // 2 + top)
        )
    caption_y = height / 2 + (PITCH_CM + MARKER_SQUARE_CM / 2 + 1.2) * DOTS_PER_CM
    font = ImageFont.load_default(0.3 * DOTS_PER_CM)
    ImageDraw.Draw(page).text((width / 2, caption_y), CAPTION, 0, font, anchor="mm")
    with open_atomic(path) as file:
        page.save(file, file_format, dpi=(2.54 * DOTS_PER_CM,) * 2)
