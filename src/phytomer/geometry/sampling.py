"""Downsampling: deduplication, voxel grids, farthest-point and Poisson-disk sampling."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.jit import compile_kernel, prefetch_item

# Points per block in farthest-point sampling, which skips blocks that a sample cannot affect.
BLOCK_SIZE = 64
# Target this multiple of the requested voxel count, so that one refinement usually suffices.
VOXEL_COUNT_MARGIN = 1.12
# Voxel sizes are powers of this base, so that adding or removing a point does not move the grid.
VOXEL_SIZE_BASE = 1.07
# Bits per axis of a voxel coordinate, so that all three fit in one 64-bit key.
GRID_BITS = 21
# Hash tables are filled in batches of this many points. A batch's slots are prefetched first, so
# that the cache misses overlap.
BATCH_SIZE = 64
# Each shift and mask halves the runs of bits in a coordinate, until two zeros follow every bit.
MORTON_STEPS = tuple(
    (2 * run, sum(1 << 3 * run * (bit // run) + bit % run for bit in range(GRID_BITS)))
    for run in (16, 8, 4, 2, 1)
)


class Voxels(NamedTuple):
    """The occupied voxels' `centroids` (V, 3) and point `counts` (V,); `voxel_index` (N,)."""

    centroids: np.ndarray
    counts: np.ndarray
    voxel_index: np.ndarray

    def sort_by_morton_code(self) -> Voxels:
        """Return the voxels in Morton order, which is independent of the order of the points."""
        order = compute_morton_order(self.centroids)
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order))
        return Voxels(
            self.centroids.take(order, axis=0), self.counts[order], rank.take(self.voxel_index)
        )


class Samples(NamedTuple):
    """The samples' `index` (S,), in selection order; each point's `nearest_sample` (N,) in it."""

    index: np.ndarray  # type: ignore[assignment]
    nearest_sample: np.ndarray


def find_unique_points(points: np.ndarray) -> np.ndarray:
    """Return the mask of the first occurrence of each row of float64 `points` (N, 3)."""
    return _find_earlier_duplicates(points) < 0


def hash_points(points: np.ndarray) -> np.ndarray:
    """Hash each of the contiguous float32 `points` (N, 3) to a uint64."""
    bits = points.view(np.uint32).astype(np.uint64)
    return ((bits[:, 0] << np.uint64(32)) | bits[:, 1]) + bits[:, 2] * np.uint64(0x9E3779B97F4A7C15)


def find_equal_points(points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the index (Q,) in `points` (N, 3) of each of `queries` (Q, 3), or -1."""
    index = _find_earlier_duplicates(np.vstack([points, queries], dtype=np.float64))[len(points) :]
    return np.where(index < len(points), index, -1)


def compute_morton_order(points: np.ndarray) -> np.ndarray:
    """Return the permutation that sorts `points` (N, 3) along the Morton (Z-order) curve.

    Nearby points become adjacent in memory, whatever the input order.
    """
    extent = float(np.abs(points).max()) or 1.0
    return np.argsort(_compute_morton_codes(points, (2 ** (GRID_BITS - 1) - 1) / extent))


def voxelize(points: np.ndarray, size: float) -> Voxels:
    """Group `points` (N, 3) into cubic voxels of edge `size`, within 2**20 of the origin."""
    voxel_index, count = _index_voxels(points, 1 / size)
    return Voxels(*_compute_centroids(points, voxel_index, count), voxel_index)


def quantize_voxel_size(size: float) -> float:
    """Round `size` down to a power of `VOXEL_SIZE_BASE`."""
    return float(VOXEL_SIZE_BASE ** np.floor(np.log(size) / np.log(VOXEL_SIZE_BASE)))


def voxelize_to_count(points: np.ndarray, count: int) -> Voxels:
    """Voxelize `points` (N, 3), refining until `count` voxels or the minimum size is reached."""
    extent = max(float(points.max()), -float(points.min()))
    min_size = extent / (2 ** (GRID_BITS - 1) - 1)
    size = extent / count ** (1 / 3) * 2
    while True:
        size = max(quantize_voxel_size(size), min_size)
        voxel_index, voxel_count = _index_voxels(points, 1 / size)
        if voxel_count >= min(count, len(points)) or size <= min_size:
            return Voxels(*_compute_centroids(points, voxel_index, voxel_count), voxel_index)
        # A surface's voxel count is proportional to 1 / size**2. The step is limited, since the
        # count grows faster once the voxels are smaller than a thin structure.
        size *= max(np.sqrt(voxel_count / (VOXEL_COUNT_MARGIN * count)), 0.4)


def sample_farthest_points(
    points: np.ndarray, count: int, density: np.ndarray | None = None
) -> Samples:
    """Select up to `count` of `points` (N, 3) by exact farthest-point sampling.

    The first sample is the farthest from the origin. `density` (N,) divides the local sample
    spacing. Points in Morton order are the fastest to sample.
    """
    weights = np.ones(len(points), np.float32) if density is None else np.square(density)
    columns = np.ascontiguousarray(points.T, np.float32)
    first = int(np.square(columns).sum(axis=0).argmax())
    count = min(count, len(points))
    return Samples(*_select_farthest_points(columns, weights.astype(np.float32), count, first))


def downsample_points(points: np.ndarray, count: int) -> np.ndarray:
    """Downsample `points` (N, 3) to `count` by a voxel grid, then farthest-point sampling."""
    centroids = voxelize_to_count(points, count).centroids
    centroids = centroids[compute_morton_order(centroids)]
    return centroids[np.sort(sample_farthest_points(centroids, count).index)]


@compile_kernel
def compute_block_bounds(
    columns: np.ndarray, block_size: int, block_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper corners (3, `block_count`) of the blocks of `columns` (3, N).

    A block is `block_size` consecutive points. An empty one has infinite, inverted corners.
    """
    low, high = np.empty((3, block_count), np.float32), np.empty((3, block_count), np.float32)
    for axis in range(3):
        for block in range(block_count):
            lower, upper = np.float32(np.inf), np.float32(-np.inf)
            for i in range(block * block_size, min((block + 1) * block_size, columns.shape[1])):
                lower, upper = min(lower, columns[axis, i]), max(upper, columns[axis, i])
            low[axis, block], high[axis, block] = lower, upper
    return low, high


@compile_kernel
def sample_poisson_disk(
    index: np.ndarray, distance: np.ndarray, radius: float, order: np.ndarray
) -> np.ndarray:
    """Select points greedily in `order`, at least `radius` apart. Return their sorted indices.

    `index` and `distance` (N, k) are the k-NN table; points outside it are not compared.
    """
    available, selected = np.ones(len(index), np.bool_), np.zeros(len(index), np.bool_)
    for i in order:
        if available[i]:
            selected[i] = True
            for slot in range(index.shape[1]):
                if distance[i, slot] < radius:
                    available[index[i, slot]] = False
    return np.flatnonzero(selected)


@compile_kernel
def _hash_key(key: np.uint64) -> np.uint64:
    """Hash a 64-bit `key` by xor-shift and Fibonacci multiplication."""
    key = (key ^ (key >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return key ^ (key >> np.uint64(32))


def _find_earlier_duplicates(points: np.ndarray) -> np.ndarray:
    """Return the lowest index (N,) of an equal, earlier row of float64 `points` (N, 3), or -1."""
    # NumPy allocates large arrays in huge pages, which Numba does not.
    table = np.zeros(2 << (len(points) + 7).bit_length(), np.uint32)
    first_index = np.full(len(points), -1, np.int32)
    _fill_first_occurrences(points, points.view(np.uint64), table, first_index)
    return first_index


@compile_kernel
def _fill_first_occurrences(
    points: np.ndarray, bits: np.ndarray, table: np.ndarray, first_index: np.ndarray
) -> None:
    """Set `first_index` by linear probing in the zeroed `table`; `bits` is `points` as uint64.

    A slot holds a point's index plus one, and in its spare high bits a part of the point's hash.
    """
    hashes = np.empty(BATCH_SIZE, np.int64)
    slot_mask = len(table) - 1
    index_mask = slot_mask >> 1
    for start in range(0, len(points), BATCH_SIZE):
        stop = min(start + BATCH_SIZE, len(points))
        for i in range(start, stop):
            key = _hash_key(_hash_key(_hash_key(bits[i, 0]) + bits[i, 1]) + bits[i, 2])
            hashes[i - start] = np.int64(key)
            prefetch_item(table, hashes[i - start] & slot_mask)
        for i in range(start, stop):
            slot = hashes[i - start] & slot_mask
            tag = hashes[i - start] >> 32 & 0xFFFFFFFF & ~index_mask
            while table[slot]:
                j = (table[slot] & index_mask) - 1
                if (
                    table[slot] & ~index_mask == tag
                    and points[i, 0] == points[j, 0]
                    and points[i, 1] == points[j, 1]
                    and points[i, 2] == points[j, 2]
                ):
                    first_index[i] = j
                    break
                slot = (slot + 1) & slot_mask
            else:
                table[slot] = tag | (i + 1)


@compile_kernel
def _quantize_coordinate(coordinate: float, inverse_size: float) -> int:
    """Return the non-negative voxel coordinate of `coordinate` along one axis."""
    return int(coordinate * inverse_size + 2.0 ** (GRID_BITS - 1))


@compile_kernel
def _compute_morton_codes(points: np.ndarray, inverse_size: float) -> np.ndarray:
    """Interleave the bits of each point's three voxel coordinates."""
    codes = np.zeros(len(points), np.int64)
    for i in range(len(points)):
        for axis in range(3):
            cell = _quantize_coordinate(points[i, axis], inverse_size)
            for shift, mask in MORTON_STEPS:
                cell = (cell | cell << shift) & mask
            codes[i] |= cell << axis
    return codes


@compile_kernel
def _find_slot(key: int, table: np.ndarray) -> int:
    """Return the row of `key` in the linear-probing `table` (S, 2), or the empty row for it."""
    slot = np.int64(_hash_key(np.uint64(key))) & (len(table) - 1)
    while table[slot, 1] and table[slot, 0] != key:
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)


def _index_voxels(points: np.ndarray, inverse_size: float) -> tuple[np.ndarray, int]:
    """Return each point's voxel index, in order of first occurrence, and the voxel count."""
    voxel_index, done_count, count = np.empty(len(points), np.int32), 0, 0
    # The table grows with the voxels and not the points, so that it stays in the cache.
    table, slot_count = np.zeros((0, 2), np.int64), 1 << min(len(points) + 64, 1 << 14).bit_length()
    while done_count < len(points):
        old_table, table = table, np.zeros((slot_count := 2 * slot_count, 2), np.int64)
        done_count, count = _fill_voxel_table(
            points, inverse_size, old_table, table, voxel_index, done_count, count
        )
    return voxel_index, count


@compile_kernel
def _fill_voxel_table(
    points: np.ndarray,
    inverse_size: float,
    old_table: np.ndarray,
    table: np.ndarray,
    voxel_index: np.ndarray,
    start: int,
    count: int,
) -> tuple[int, int]:
    """Copy the `count` voxels of `old_table` to `table`, and index `points` from `start`.

    A row holds a voxel's key and its index plus one. Return the numbers of points and of voxels
    that are indexed when `table` is half full.
    """
    for row in range(len(old_table)):
        if old_table[row, 1]:
            slot = _find_slot(old_table[row, 0], table)
            table[slot, 0], table[slot, 1] = old_table[row, 0], old_table[row, 1]
    keys, entries = np.empty(BATCH_SIZE, np.int64), table.reshape(-1)
    while start < len(points) and 2 * count < len(table):
        stop = min(start + BATCH_SIZE, len(points))
        for i in range(start, stop):
            key = 0
            for axis in range(3):
                key = key << GRID_BITS | _quantize_coordinate(points[i, axis], inverse_size)
            keys[i - start] = key
            prefetch_item(entries, 2 * (np.int64(_hash_key(np.uint64(key))) & (len(table) - 1)))
        for i in range(start, stop):
            slot = _find_slot(keys[i - start], table)
            if not table[slot, 1]:
                count += 1
                table[slot, 0], table[slot, 1] = keys[i - start], count
            voxel_index[i] = table[slot, 1] - 1
        start = stop
    return start, count


def _compute_centroids(
    points: np.ndarray, voxel_index: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centroid and the point count of each of `count` voxels."""
    sums = np.zeros((count, 4))
    _accumulate_points(points, voxel_index, sums)
    return (sums[:, :3] / sums[:, 3:]).astype(np.float32), sums[:, 3].astype(np.int32)


@compile_kernel
def _accumulate_points(points: np.ndarray, voxel_index: np.ndarray, sums: np.ndarray) -> None:
    """Add each of `points` (N, 3), and a count of one, to its voxel's row of `sums` (V, 4)."""
    entries = sums.reshape(-1)
    for i in range(len(points)):
        prefetch_item(entries, 4 * voxel_index[min(i + BATCH_SIZE, len(points) - 1)])
        sums[voxel_index[i], 3] += 1
        for axis in range(3):
            sums[voxel_index[i], axis] += points[i, axis]


@compile_kernel
def _select_farthest_points(
    columns: np.ndarray, weights: np.ndarray, count: int, selected: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fields of `Samples` for `columns` (3, N), starting from the point `selected`.

    A block is skipped if its bounding box is farther from the new sample than each of its points is
    from an earlier one.
    """
    n = columns.shape[1]
    block_count = (n + BLOCK_SIZE - 1) // BLOCK_SIZE
    low, high = compute_block_bounds(columns, BLOCK_SIZE, block_count)
    min_squared = np.full(n, np.inf, np.float32)  # Squared distance to the nearest sample.
    # The maxima over each block are of the floats' bits, which have the same order and vectorize.
    max_squared, box_squared = np.full((2, block_count), np.inf, np.float32)
    max_squared_bits, max_score_bits = max_squared.view(np.int32), np.empty(block_count, np.int32)
    index, nearest_sample = np.empty(count, np.int32), np.zeros(n, np.int32)
    zero = np.float32(0)
    for rank in range(count):
        index[rank] = selected
        x, y, z = columns[0, selected], columns[1, selected], columns[2, selected]
        for b in range(block_count):
            dx = max(low[0, b] - x, x - high[0, b], zero)
            dy = max(low[1, b] - y, y - high[1, b], zero)
            dz = max(low[2, b] - z, z - high[2, b], zero)
            box_squared[b] = dx * dx + dy * dy + dz * dz
        for b in range(block_count):
            if box_squared[b] < max_squared[b]:
                squared_bits = score_bits = np.int32(0)
                for i in range(np.uint64(b * BLOCK_SIZE), np.uint64(min(n, (b + 1) * BLOCK_SIZE))):
                    dx, dy, dz = columns[0, i] - x, columns[1, i] - y, columns[2, i] - z
                    squared, previous = dx * dx + dy * dy + dz * dz, min_squared[i]
                    nearest_sample[i] = np.int32(rank) if squared < previous else nearest_sample[i]
                    min_squared[i] = squared = min(squared, previous)
                    squared_bits = max(squared_bits, np.float32(squared).view(np.int32))
                    score_bits = max(score_bits, np.float32(squared * weights[i]).view(np.int32))
                max_squared_bits[b], max_score_bits[b] = squared_bits, score_bits
        max_bits = max_score_bits[0]
        for b in range(block_count):
            max_bits = max(max_bits, max_score_bits[b])
        if max_bits == 0:  # Only duplicates of the samples remain.
            return index[: rank + 1], nearest_sample
        b = 0
        while max_score_bits[b] != max_bits:
            b += 1
        selected = b * BLOCK_SIZE
        while np.float32(min_squared[selected] * weights[selected]).view(np.int32) != max_bits:
            selected += 1
    return index, nearest_sample
