"""3D Gaussian splats in PLY: the original layout, and SuperSplat's compressed one."""

import numpy as np

from phytomer.errors import ReadError
from phytomer.io.columns import AXES, COLORS, Columns, select_rows

# The spherical harmonic of degree 0, which scales the view-independent colour coefficients.
SH_C0 = 0.28209479177387814
DC_NAMES = ("f_dc_0", "f_dc_1", "f_dc_2")
# Training leaves faint Gaussians in empty space; those that form a surface are more opaque.
MIN_OPACITY = 0.1
SPLATS_PER_CHUNK = 256
# For each column: its packed property, the bit shift and width, and its bounds' suffix in `chunk`.
PACKED_COLUMNS = {
    "x": ("packed_position", 21, 11, "x"),
    "y": ("packed_position", 11, 10, "y"),
    "z": ("packed_position", 0, 11, "z"),
    "red": ("packed_color", 24, 8, "r"),
    "green": ("packed_color", 16, 8, "g"),
    "blue": ("packed_color", 8, 8, "b"),
}


def is_splat(columns: Columns) -> bool:
    """Return whether the vertex `columns` are uncompressed Gaussians."""
    return columns.keys() >= {*AXES, *DC_NAMES, "opacity"}


def decode_splats(columns: Columns) -> Columns:
    """Drop the transparent Gaussians of `columns`, whose opacity is a logit, and add RGB."""
    is_opaque = columns["opacity"] >= np.log(MIN_OPACITY / (1 - MIN_OPACITY))
    columns = _select_opaque(columns, is_opaque)
    colors = (_quantize_channel(0.5 + SH_C0 * columns[name]) for name in DC_NAMES)
    return dict(zip(COLORS, colors, strict=True)) | columns


def decode_compressed_splats(vertices: Columns, chunks: Columns) -> Columns:
    """Dequantise the centres and colours of `vertices` within the bounds of their `chunks`."""
    chunk_indices = np.arange(len(vertices["packed_position"])) // SPLATS_PER_CHUNK
    if len(chunks.get("min_x", ())) * SPLATS_PER_CHUNK < len(chunk_indices):
        raise ReadError("it is a compressed splat with missing chunks; export an uncompressed PLY")
    columns = {}
    for name, (source, shift, width, bound) in PACKED_COLUMNS.items():
        values = (vertices[source] >> shift & 2**width - 1) / (2**width - 1)
        if f"min_{bound}" in chunks:  # Early versions have no colour bounds.
            low, high = (chunks[f"{end}_{bound}"][chunk_indices] for end in ("min", "max"))
            values = low + values * (high - low)
        columns[name] = values if name in AXES else _quantize_channel(values)
    return _select_opaque(columns, vertices["packed_color"] & 255 >= MIN_OPACITY * 255)


def _select_opaque(columns: Columns, is_opaque: np.ndarray) -> Columns:
    if is_opaque.all():
        return columns
    if not is_opaque.any():
        raise ReadError(f"all of its Gaussian splats have an opacity below {MIN_OPACITY}")
    return select_rows(columns, np.flatnonzero(is_opaque))


def _quantize_channel(values: np.ndarray) -> np.ndarray:
    """Convert colour `values` to uint8, clipped to 0..1; NaN becomes 0."""
    return np.rint(np.fmin(np.fmax(values, 0), 1) * 255).astype(np.uint8)
