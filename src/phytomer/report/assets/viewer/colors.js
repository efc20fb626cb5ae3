// The colour modes of the 3D view. A colour is [red, green, blue], from 0 to 255.
const UNKNOWN_COLOR = [150, 156, 152], BACKGROUND_COLOR = [176, 172, 166];
// The thumbnails' brown is too dark to see in the dark theme.
const STEM_COLOR = [140, 104, 72];
/** From confidence 0 to 1. Red and blue stay distinct under the common colour vision deficiencies. */
export const CONFIDENCE_COLORS = [[215, 40, 50], [240, 110, 40], [250, 195, 70], [70, 135, 205]];

export const formatColor = (color) => `rgb(${color})`;
const packColor = ([red, green, blue]) => red | (green << 8) | (blue << 16);
const getPaletteColor = (palette, index) => palette.leaves[index % palette.leaves.length];
export const getTrackColor = (palette, trackId) => getPaletteColor(palette, trackId - 1);
export const getBranchColor = (palette, branch) => (branch > 1 ? getPaletteColor(palette, branch - 2) : [BACKGROUND_COLOR, STEM_COLOR][branch]);

function getConfidenceColor(confidence) {
  const position = Math.min(confidence, 0.9999) * (CONFIDENCE_COLORS.length - 1), index = Math.floor(position);
  return CONFIDENCE_COLORS[index].map((value, channel) => Math.round(value + (CONFIDENCE_COLORS[index + 1][channel] - value) * (position - index)));
}

/** Return the [mode, title] pairs that `cloud` and its `organs` have the data for; the default is first. */
export function listColorModes(cloud, organs) {
  return [
    organs.some((row) => row.track_id) && ["track", "Track"],
    organs.length && ["organ", "Organ"],
    cloud.branch && ["branch", "Branch"],
    organs.some((row) => typeof row.confidence === "number") && ["confidence", "Confidence"],
    cloud.colors && ["scan", "Scan colours"],
  ].filter(Boolean);
}

/** Return the colour of the organ `row` in `mode`. `palette` is from `build_column_metadata`. */
export function getOrganColor(row, mode, palette, hasSiliques) {
  if (mode === "confidence") return typeof row.confidence === "number" ? getConfidenceColor(row.confidence) : UNKNOWN_COLOR;
  if (row.organ === "stem") return STEM_COLOR;
  if (row.organ === "leaf" && hasSiliques) return palette.foliage;
  if (mode === "track" && row.organ === "leaf") return row.track_id ? getTrackColor(palette, row.track_id) : UNKNOWN_COLOR;
  return palette.organs[row.organ] ?? getPaletteColor(palette, row.instance - 2);
}

/** Return the packed colour of each point of `cloud` in `mode`. */
export function computePointColors(cloud, organs, mode, palette) {
  const colors = new Uint32Array(cloud.count);
  if (mode === "scan") {
    for (let index = 0; index < cloud.count; index++) {
      colors[index] = cloud.colors[3 * index] | (cloud.colors[3 * index + 1] << 8) | (cloud.colors[3 * index + 2] << 16);
    }
    return colors;
  }
  const labels = mode === "branch" ? cloud.branch : cloud.instance, labelColors = [];
  if (mode !== "branch") for (const row of organs) labelColors[row.instance] = packColor(getOrganColor(row, mode, palette, Boolean(cloud.branch)));
  for (let index = 0; index < cloud.count; index++) {
    colors[index] = labelColors[labels[index]] ??= packColor(mode === "branch" ? getBranchColor(palette, labels[index]) : BACKGROUND_COLOR);
  }
  return colors;
}
