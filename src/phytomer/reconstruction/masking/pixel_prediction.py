"""The kernel that predicts background pixels by a consensus of warped source views."""

import numpy as np

from phytomer.geometry.jit import compile_kernel

# Two colours match within this RMS distance in grey levels. A pixel with `MIN_MATCHES` is
# background, and needs no more sources.
MATCH_DISTANCE, MIN_MATCHES = 6.0, 2
MAX_SQUARED_DISTANCE = np.float32(3 * MATCH_DISTANCE**2)
# Depth errors make a prediction uncertain by this fraction of its two diagonal gradients.
GRADIENT_TOLERANCE = np.float32(0.25)
# Exposure, gloss and the residual's noise level are estimated in blocks of this many coarse pixels.
BLOCK_SIZE = 6
UNKNOWN = 255  # The residual of a pixel whose background no other view shows.


@compile_kernel
def predict_pixels(
    images: np.ndarray,
    sizes: np.ndarray,
    view: int,
    sources: np.ndarray,
    transfers: np.ndarray,
    inverse_depth: np.ndarray,
    offsets: np.ndarray,
    is_plant: np.ndarray,
    box: np.ndarray,
    scales: np.ndarray,
    background: np.ndarray,
    distances: np.ndarray,
    is_selected: np.ndarray,
    footprint: int,
) -> None:
    """Write the `background` (H, W, 3) that `sources` predict at `is_selected` (H, W) in `box`.

    Where the coarse masks `is_plant` (S, h, w) cover the background, a source predicts nothing.
    Two `distances` (2, H, W) are written to a square of `footprint` pixels: the residual, and the
    prediction's error. That is the residual or, if less, the least distance between two
    predictions, which a plant in `view` does not raise.
    """
    height, width = inverse_depth.shape
    # For each pixel of a row and each of its predictions: RGB, and the squared distance.
    samples = np.empty((width, len(sources), 4), np.float32)
    sample_counts, match_counts = np.empty(width, np.int32), np.empty(width, np.int32)
    pending, one, zero = np.empty(width, np.uint32), np.uint32(1), np.float32(0)
    blocks = ((box[0] + np.arange(width)) * scales[view] / BLOCK_SIZE).astype(np.uint32)
    max_row, max_column = np.float32(is_plant.shape[1] - 1), np.float32(is_plant.shape[2] - 1)
    for y in range(height):
        row, pixels = np.float32(box[1] + y), images[view, box[1] + y, box[0] :]
        pending_count = 0
        for x in range(width):
            pending[pending_count], sample_counts[x], match_counts[x] = x, 0, 0
            pending_count += is_selected[y, x] > 0
        for n in range(len(sources)):
            t, source, scale = transfers[n], images[sources[n]], scales[sources[n]]
            right = np.float32(sizes[sources[n], 0] - 1)
            bottom = np.float32(sizes[sources[n], 1] - 1)
            offset_row, remaining_count = offsets[n, int(row * scales[view] / BLOCK_SIZE)], 0
            for index in range(pending_count):
                i = pending[index]
                column, d = np.float32(box[0]) + np.float32(i), inverse_depth[y, i]
                w = np.float32(1) / (t[2, 0] * column + t[2, 1] * row + t[2, 2] + t[2, 3] * d)
                s = (t[0, 0] * column + t[0, 1] * row + t[0, 2] + t[0, 3] * d) * w
                r = (t[1, 0] * column + t[1, 1] * row + t[1, 2] + t[1, 3] * d) * w
                if (0 <= s < right and 0 <= r < bottom) and not is_plant[
                    n, np.uint32(min(r * scale, max_row)), np.uint32(min(s * scale, max_column))
                ]:
                    u, v, slot = np.uint32(s), np.uint32(r), np.uint32(sample_counts[i])
                    s, r, total = s - np.float32(u), r - np.float32(v), zero
                    for k in range(3):
                        a, b = np.float32(source[v, u, k]), np.float32(source[v, u + one, k])
                        c = np.float32(source[v + one, u, k])
                        e = np.float32(source[v + one, u + one, k])
                        upper, lower = a + (b - a) * s, c + (e - c) * s
                        level = upper + (lower - upper) * r + offset_row[blocks[i], k]
                        tolerance = GRADIENT_TOLERANCE * (abs(a - e) + abs(b - c))
                        excess = max(abs(np.float32(pixels[i, k]) - level) - tolerance, zero)
                        samples[i, slot, k], total = level, total + excess * excess
                    samples[i, slot, 3], sample_counts[i] = total, slot + one
                    match_counts[i] += total < MAX_SQUARED_DISTANCE
                pending[remaining_count] = i
                remaining_count += match_counts[i] < MIN_MATCHES
            pending_count = remaining_count
        for x in range(width):
            if not sample_counts[x]:
                continue
            best, error = _select_prediction(samples, x, sample_counts[x], match_counts[x])
            for k in range(3):
                level = samples[x, best, k] + np.float32(0.5)
                background[y, x, k] = min(max(level, zero), np.float32(255))
            for k in range(2):
                total = min(error, samples[x, best, 3]) if k else samples[x, best, 3]
                rms = min(np.sqrt(total / np.float32(3)) + np.float32(0.5), np.float32(UNKNOWN - 1))
                for below in range(y, min(y + footprint, height)):
                    for beside in range(x, min(x + footprint, width)):
                        distances[k, below, beside] = rms


@compile_kernel
def _select_prediction(
    samples: np.ndarray, x: int, sample_count: int, match_count: int
) -> tuple[int, np.float32]:
    """Return the index of the background in `samples[x]`, and their least squared distance.

    The closest prediction is the background, unless more of the others agree on another colour:
    then it is a chance match, or the plant itself in that source.
    """
    best, best_votes, error = 0, match_count + 1, np.float32(np.inf)
    for i in range(1, sample_count):
        best = i if samples[x, i, 3] < samples[x, best, 3] else best
    for i in range(sample_count if match_count < MIN_MATCHES else 0):
        votes = 1
        for j in range(i + 1, sample_count):
            total = np.float32(0)
            for k in range(3):
                difference = samples[x, i, k] - samples[x, j, k]
                total += difference * difference
            votes, error = votes + int(total < MAX_SQUARED_DISTANCE), min(error, total)
        if votes > best_votes:
            best, best_votes = i, votes
    return best, error
