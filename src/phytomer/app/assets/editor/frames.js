// Conversions between the cloud's own coordinates and an upright frame {origin, axes, scale}.
import { getAxes } from "report/viewer/camera.js";

const computeDotProduct = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const rotateToWorld = ({ axes }, vector) => [0, 1, 2].map((axis) => computeDotProduct(vector, axes.map((row) => row[axis])));
const toWorld = (frame, point) => rotateToWorld(frame, point).map((value, axis) => frame.origin[axis] + frame.scale * value);
const toLocal = ({ origin, axes, scale }, point) => axes.map((row) => computeDotProduct(row, point.map((value, axis) => value - origin[axis])) / scale);

/** Return `lines`, an object of lists of points, moved from the frame `source` to `target`. */
export function convertLines(lines, source, target) {
  return Object.fromEntries(Object.entries(lines).map(([key, line]) => [key, line.map((point) => toLocal(target, toWorld(source, point)))]));
}

/** Return the server's `Lasso` for `polygon`, in the pixels of `view`, whose points are in `frame`. */
export function describeLasso(view, frame, polygon) {
  const [width, height] = view.size, [right, up] = getAxes(view.pose), pixelsPerUnit = height / (view.pose.span * frame.scale);
  return {
    origin: toWorld(frame, view.pose.center),
    axes: [right, up].map((axis) => rotateToWorld(frame, axis).map((value) => value * pixelsPerUnit)),
    polygon: polygon.map(([x, y]) => [x - width / 2, height / 2 - y]),
  };
}
