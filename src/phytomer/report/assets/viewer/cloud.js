// Decoding of the clouds that `Preview.serialize` encodes, and their simple statistics.
const ARRAY_TYPES = { uint8: Uint8Array, int16: Int16Array, uint16: Uint16Array, uint32: Uint32Array, float32: Float32Array };
const SPACING_SAMPLE_COUNT = 21;

/** Decode the result of `encode_array`; undefined stays undefined. */
export function decodeArray(encoded) {
  if (!encoded) return undefined;
  const bytes = Uint8Array.fromBase64?.(encoded.base64) ?? Uint8Array.from(atob(encoded.base64), (character) => character.charCodeAt(0));
  return new ARRAY_TYPES[encoded.type](bytes.buffer);
}

/** Return {count, points, colors?, indices?, instance, branch?}; `points` and `colors` are interleaved. */
export function decodeCloud({ geometry, labels }) {
  const points = new Float32Array(decodeArray(geometry.points));
  for (let index = 0; index < points.length; index++) points[index] *= geometry.step;
  const cloud = { count: points.length / 3, points, colors: decodeArray(geometry.colors), indices: decodeArray(geometry.indices) };
  return Object.assign(cloud, decodeLabels(labels, cloud.count));
}

/** Return {instance, branch?} for `count` points. An unlabelled cloud is all instance 1. */
export function decodeLabels(labels, count) {
  return { instance: decodeArray(labels.instance) ?? new Uint16Array(count).fill(1), branch: decodeArray(labels.branch) };
}

/** Return the bounding box {min, max} of the points whose index passes `isIncluded`, or null if none does. */
export function computeBounds({ count, points }, isIncluded) {
  const min = [Infinity, Infinity, Infinity], max = [-Infinity, -Infinity, -Infinity];
  for (let index = 0; index < count; index++) {
    if (!isIncluded(index)) continue;
    for (let axis = 0; axis < 3; axis++) {
      min[axis] = Math.min(min[axis], points[3 * index + axis]);
      max[axis] = Math.max(max[axis], points[3 * index + axis]);
    }
  }
  return min[0] <= max[0] ? { min, max } : null;
}

/** Return the median distance from a sample of points to their nearest distinct neighbour. */
export function estimateSpacing({ count, points }) {
  const distances = Array.from({ length: SPACING_SAMPLE_COUNT }, (_, sample) => {
    const offset = 3 * Math.floor(((sample + 0.5) * count) / SPACING_SAMPLE_COUNT), [x, y, z] = points.subarray(offset, offset + 3);
    let nearest = Infinity;
    for (let index = 0; index < points.length; index += 3) {
      const dx = points[index] - x, dy = points[index + 1] - y, dz = points[index + 2] - z, squared = dx * dx + dy * dy + dz * dz;
      if (squared < nearest && squared > 0) nearest = squared;
    }
    return Math.sqrt(nearest);
  });
  return distances.sort((a, b) => a - b)[SPACING_SAMPLE_COUNT >> 1];
}
