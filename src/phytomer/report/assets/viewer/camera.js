// An orthographic camera that orbits the vertical. Its pose is a plain object, so poses can be interpolated.
const DEFAULT_ELEVATION = 0.15;

/** Return the pose's unit vectors [right, up, forward]. At azimuth 0 the camera looks along y. */
export function getAxes({ azimuth, elevation }) {
  const cosine = Math.cos(azimuth), sine = Math.sin(azimuth), level = Math.cos(elevation), tilt = Math.sin(elevation);
  return [[cosine, sine, 0], [-sine * tilt, cosine * tilt, level], [-sine * level, cosine * level, -tilt]];
}

/** Return a pose that centres `bounds` in a view of the ratio `aspect`. `span` is the view's height in the cloud's units. */
export function fitPose({ min, max }, aspect, margin, { azimuth = 0, elevation = DEFAULT_ELEVATION } = {}) {
  const [width, height] = getAxes({ azimuth, elevation }).map((axis) =>
    axis.reduce((sum, component, index) => sum + Math.abs(component) * (max[index] - min[index]), 0));
  const center = min.map((value, axis) => (value + max[axis]) / 2);
  return { azimuth, elevation, center, span: margin * Math.max(height, width / aspect, 1e-6) };
}

export function rotatePose(pose, azimuthStep, elevationStep) {
  const elevation = Math.min(Math.max(pose.elevation + elevationStep, -Math.PI / 2), Math.PI / 2);
  return { ...pose, azimuth: pose.azimuth + azimuthStep, elevation };
}

/** Return `pose` with its centre moved by `right` and `up`, in view heights. */
export function panPose(pose, right, up) {
  const axes = getAxes(pose);
  return { ...pose, center: pose.center.map((value, axis) => value + pose.span * (right * axes[0][axis] + up * axes[1][axis])) };
}

/** Return `pose` with its span times `factor`. The position (`right`, `up`), in view heights from the centre, stays fixed. */
export function zoomPose(pose, factor, right = 0, up = 0) {
  return { ...panPose(pose, right * (1 - factor), up * (1 - factor)), span: pose.span * factor };
}

export function interpolatePose(start, end, fraction) {
  const interpolate = (a, b) => a + (b - a) * fraction, turn = end.azimuth - start.azimuth;
  return {
    azimuth: start.azimuth + Math.atan2(Math.sin(turn), Math.cos(turn)) * fraction,
    elevation: interpolate(start.elevation, end.elevation),
    center: start.center.map((value, axis) => interpolate(value, end.center[axis])),
    span: interpolate(start.span, end.span),
  };
}

/** Return the position [x, y] of `point` in a view of `width` by `height`. */
export function projectPoint(pose, width, height, point) {
  const [right, up] = getAxes(pose).map((axis) => axis.reduce((sum, component, index) => sum + component * (point[index] - pose.center[index]), 0));
  return [width / 2 + (right * height) / pose.span, height / 2 - (up * height) / pose.span];
}
