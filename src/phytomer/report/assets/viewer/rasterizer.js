// Point splatting with a depth buffer and eye-dome lighting. It needs no GPU, and its index buffer gives exact picking.
import { getAxes } from "report/viewer/camera.js";

// A pixel darkens by up to MAX_SHADE when its neighbours are nearer by SHADE_DEPTH view heights in total.
const SHADE_DEPTH = 0.03, MAX_SHADE = 0.45;
const DIMMED_ALPHA = 110;
// Selected points are moved this many view heights towards the camera, so nothing hides them.
const SELECTION_OFFSET = 100;

export class Rasterizer {
  constructor(canvas) {
    Object.assign(this, { canvas, context: canvas.getContext("2d") });
  }

  /**
   * Draw every `stride`th of `points` from `pose`, as squares of `pointSize` pixels.
   * `colors` holds each point's packed RGB. If `isSelected` is given, the points where it is 0 are dimmed.
   * If `isVisible` is given, those where it is 0 are not drawn.
   */
  draw({ points, colors, isSelected, isVisible, pose, pointSize, stride = 1 }) {
    const { width, height } = this.canvas;
    if (this.image?.width !== width || this.image?.height !== height) {
      this.image = new ImageData(width, height);
      this.depths = new Float32Array(width * height);
      this.indices = new Int32Array(width * height);
    }
    this.#splatPoints(points, isSelected, isVisible, pose, pointSize, stride);
    this.#shadePixels(colors, isSelected, pointSize);
    this.context.putImageData(this.image, 0, 0);
  }

  /** Return the index of the drawn point that is nearest to the pixel (`x`, `y`) within `radius`, or -1. */
  pickPoint(x, y, radius) {
    if (!this.image) return -1;
    const { width, height } = this.image;
    let nearestIndex = -1, nearestDistance = radius;
    for (let row = Math.max(y - radius, 0); row <= Math.min(y + radius, height - 1); row++) {
      for (let column = Math.max(x - radius, 0); column <= Math.min(x + radius, width - 1); column++) {
        const index = this.indices[row * width + column], distance = Math.hypot(column - x, row - y);
        if (index >= 0 && distance <= nearestDistance) [nearestIndex, nearestDistance] = [index, distance];
      }
    }
    return nearestIndex;
  }

  #splatPoints(points, isSelected, isVisible, pose, size, stride) {
    const { depths, indices } = this, { width, height } = this.image, scale = height / pose.span;
    const [[rightX, rightY], [upX, upY, upZ], [forwardX, forwardY, forwardZ]] = getAxes(pose), [centerX, centerY, centerZ] = pose.center;
    const left = (width - size + 1) / 2, top = (height - size + 1) / 2, inverseSpan = 1 / pose.span;
    depths.fill(Infinity);
    indices.fill(-1);
    for (let index = 0; 3 * index < points.length; index += stride) {
      if (isVisible && !isVisible[index]) continue;
      const x = points[3 * index] - centerX, y = points[3 * index + 1] - centerY, z = points[3 * index + 2] - centerZ;
      const column = left + scale * (rightX * x + rightY * y), row = top - scale * (upX * x + upY * y + upZ * z);
      if (!(column >= 0 && row >= 0 && column < width - size && row < height - size)) continue;
      const depth = inverseSpan * (forwardX * x + forwardY * y + forwardZ * z) - (isSelected && isSelected[index] ? SELECTION_OFFSET : 0);
      for (let line = 0, start = (row | 0) * width + (column | 0); line < size; line++, start += width) {
        for (let pixel = start; pixel < start + size; pixel++) {
          if (depth < depths[pixel]) {
            depths[pixel] = depth;
            indices[pixel] = index;
          }
        }
      }
    }
  }

  #shadePixels(colors, isSelected, pointSize) {
    const { depths, indices } = this, pixels = new Uint32Array(this.image.data.buffer);
    const step = Math.min(pointSize, 2), rowStep = step * this.image.width;
    pixels.fill(0);
    for (let pixel = rowStep; pixel < pixels.length - rowStep; pixel++) {
      const index = indices[pixel];
      if (index < 0) continue;
      const depth = depths[pixel], isDimmed = isSelected && !isSelected[index];
      // A dimmed point is averaged with grey, in all channels at once.
      const color = isDimmed ? ((colors[index] & 0xfefefe) >>> 1) + 0x484848 : colors[index];
      const occlusion = Math.max(depth - depths[pixel - step], 0) + Math.max(depth - depths[pixel + step], 0) +
        Math.max(depth - depths[pixel - rowStep], 0) + Math.max(depth - depths[pixel + rowStep], 0);
      const brightness = (256 * (1 - MAX_SHADE * Math.min(occlusion / SHADE_DEPTH, 1))) | 0;
      const alpha = isDimmed ? DIMMED_ALPHA : 255;
      // Red and blue are scaled in one multiplication.
      pixels[pixel] = (alpha << 24) | ((Math.imul(color & 0xff00ff, brightness) >>> 8) & 0xff00ff) | ((((color & 0xff00) * brightness) >>> 8) & 0xff00);
    }
  }
}
