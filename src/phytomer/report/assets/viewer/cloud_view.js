// The interactive 3D view: orbiting, picking, and the camera's move to a selection.
import { createElement } from "report/dom.js";
import { fitPose, interpolatePose, panPose, projectPoint, rotatePose, zoomPose } from "report/viewer/camera.js";
import { computeBounds, estimateSpacing } from "report/viewer/cloud.js";
import { Rasterizer } from "report/viewer/rasterizer.js";

const PLANT_MARGIN = 1.2, SELECTION_MARGIN = 2.6;
// The view keeps at least this fraction of the plant in sight, as the context of a small organ.
const MIN_SELECTION_SPAN = 0.09;
const ANIMATION_MILLISECONDS = 250, SETTLE_MILLISECONDS = 120;
// While the camera moves, at most this many points are drawn.
const MOVING_POINT_COUNT = 80_000;
const MAX_PIXEL_RATIO = 1.5, MAX_POINT_SIZE = 7, SPLAT_SPACINGS = 2.8;
const PICK_RADIUS = 10, DRAG_THRESHOLD = 4, RADIANS_PER_PIXEL = 0.008, KEY_RADIANS = Math.PI / 12, KEY_ZOOM = 1.3;

export class CloudView {
  canvas = createElement("canvas", { tabIndex: 0, role: "img", "aria-label": "3D view of the plant. Shift and the arrow keys rotate it" });
  tooltip = createElement("span", { className: "tooltip", hidden: true });
  placeholder = createElement("p", { className: "placeholder" });
  element = createElement("div", { id: "view" }, this.canvas, this.tooltip, this.placeholder);
  /** Called with the 2D context, in CSS pixels, after each frame. */
  drawOverlay = null;
  /** Whether the points that are not plant are left out of the next frame. */
  isBackgroundHidden = false;
  #rasterizer = new Rasterizer(this.canvas);

  /** `onPick(pointIndex, event)` gets -1 for a click beside the cloud. `describePoint(pointIndex)` gives its tooltip. */
  constructor({ onPick, describePoint }) {
    Object.assign(this, { onPick, describePoint });
    Object.assign(this.canvas, {
      onpointerdown: (event) => this.#startDrag(event),
      onpointermove: (event) => (this.drag ? this.#continueDrag(event) : this.#showTooltip(event)),
      onpointerup: (event) => this.#endDrag(event),
      onpointercancel: () => (this.drag = null),
      onpointerleave: () => (this.tooltip.hidden = true),
      oncontextmenu: (event) => event.preventDefault(),
    });
    this.canvas.addEventListener("wheel", (event) => this.#zoomAtPointer(event), { passive: false });
    new ResizeObserver(() => this.requestFrame()).observe(this.element);
  }

  get size() {
    return [this.element.clientWidth || 1, this.element.clientHeight || 1];
  }

  /** Remove the cloud, and show `text` in its place. */
  showPlaceholder(text) {
    this.cloud = this.animation = null;
    this.placeholder.textContent = text;
    this.tooltip.hidden = true;
    this.canvas.width = 0;
    delete this.element.dataset.state;
  }

  setCloud(cloud) {
    Object.assign(this, { cloud, spacing: estimateSpacing(cloud), isSelected: null, lines: [] });
    this.placeholder.textContent = "";
    this.pose = this.#fitPlant();
  }

  /** Set each point's packed `colors`, the mask `isSelected` or null, and `lines`, which are lists of [x, y, z]. */
  setAppearance(colors, isSelected, lines) {
    Object.assign(this, { colors, isSelected, lines });
    this.requestFrame();
  }

  resetCamera() {
    if (this.cloud) this.#animateTo(this.#fitPlant());
  }

  /** Move the camera to the selection. If `isRotated`, it also turns to see the selection from the side. */
  focusSelection(isRotated) {
    const bounds = this.isSelected && computeBounds(this.cloud, (index) => this.isSelected[index]);
    if (!bounds) return;
    const [width, height] = this.size, plantSpan = this.#fitPlant().span;
    const pose = fitPose(bounds, width / height, SELECTION_MARGIN, isRotated ? { azimuth: this.#findBroadsideAzimuth() } : this.pose);
    this.#animateTo({ ...pose, span: Math.min(Math.max(pose.span, MIN_SELECTION_SPAN * plantSpan), plantSpan) });
  }

  /** Act on `shortcut`, from `getShortcut`. Returns whether it is one of the camera's. */
  handleShortcut(shortcut) {
    const turn = { "Shift+ArrowLeft": [1, 0], "Shift+ArrowRight": [-1, 0], "Shift+ArrowUp": [0, -1], "Shift+ArrowDown": [0, 1] }[shortcut];
    const factor = { "+": 1 / KEY_ZOOM, "=": 1 / KEY_ZOOM, "-": KEY_ZOOM }[shortcut];
    if (!this.cloud || !(turn || factor)) return false;
    this.#moveTo(turn ? rotatePose(this.pose, turn[0] * KEY_RADIANS, turn[1] * KEY_RADIANS) : zoomPose(this.pose, factor));
    return true;
  }

  /** Return the index of the point that is drawn at (`x`, `y`), in CSS pixels, or -1. */
  pickPoint(x, y) {
    const ratio = this.canvas.height / this.size[1];
    return this.cloud ? this.#rasterizer.pickPoint(...[x, y, PICK_RADIUS].map((value) => Math.round(ratio * value))) : -1;
  }

  /** Return the position [x, y] of the point `index`, in CSS pixels. */
  locatePoint(index) {
    return projectPoint(this.pose, ...this.size, this.cloud.points.subarray(3 * index, 3 * index + 3));
  }

  requestFrame() {
    if (this.cloud) this.element.dataset.state = "drawing";
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (this.cloud && this.colors) this.#drawFrame();
    });
  }

  #drawFrame() {
    if (this.animation) {
      const { start, end, startTime } = this.animation, fraction = Math.min((performance.now() - startTime) / ANIMATION_MILLISECONDS, 1);
      this.pose = interpolatePose(start, end, fraction * (2 - fraction));
      if (fraction === 1) this.animation = null;
    }
    const { canvas, cloud, colors, isSelected, pose } = this, ratio = Math.min(devicePixelRatio, MAX_PIXEL_RATIO);
    const [width, height] = this.size.map((length) => Math.ceil(ratio * length)), isMoving = Boolean(this.animation || this.settleTimer);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const stride = isMoving ? Math.ceil(cloud.count / MOVING_POINT_COUNT) : 1;
    const pointSize = Math.round(Math.min(Math.max((SPLAT_SPACINGS * this.spacing * Math.sqrt(stride) * height) / pose.span, 1.5), MAX_POINT_SIZE * ratio));
    this.#rasterizer.draw({ points: cloud.points, colors, isSelected, isVisible: this.isBackgroundHidden && cloud.instance, pose, pointSize, stride });
    const { context } = this.#rasterizer;
    context.setTransform(ratio, 0, 0, ratio, 0, 0);
    Object.assign(context, { strokeStyle: getComputedStyle(canvas).color, lineWidth: 1.5, lineJoin: "round" });
    context.beginPath();
    const size = this.size;
    for (const line of this.lines) line.forEach((point, index) => context[index ? "lineTo" : "moveTo"](...projectPoint(pose, ...size, point)));
    context.stroke();
    this.drawOverlay?.(context);
    if (this.animation) this.requestFrame();
    else if (!isMoving) this.element.dataset.state = "ready";
  }

  #fitPlant() {
    const { cloud } = this, [width, height] = this.size;
    return fitPose(computeBounds(cloud, (index) => cloud.instance[index]) ?? computeBounds(cloud, () => true), width / height, PLANT_MARGIN);
  }

  /** Return the azimuth, nearest to the current one, that is perpendicular to the selection's horizontal principal axis. */
  #findBroadsideAzimuth() {
    const { points, count } = this.cloud;
    let size = 0, sumX = 0, sumY = 0, sumProduct = 0, sumDifference = 0;
    for (let index = 0; index < count; index++) {
      if (!this.isSelected[index]) continue;
      const x = points[3 * index], y = points[3 * index + 1];
      [size, sumX, sumY, sumProduct, sumDifference] = [size + 1, sumX + x, sumY + y, sumProduct + x * y, sumDifference + x * x - y * y];
    }
    const azimuth = Math.atan2(2 * (sumProduct - (sumX * sumY) / size), sumDifference - (sumX * sumX - sumY * sumY) / size) / 2;
    return azimuth + Math.PI * Math.round((this.pose.azimuth - azimuth) / Math.PI);
  }

  #animateTo(end) {
    const isInstant = matchMedia("(prefers-reduced-motion: reduce)").matches;
    this.animation = { start: this.pose, end, startTime: isInstant ? -Infinity : performance.now() };
    this.requestFrame();
  }

  /** Set the pose at once. The frame is drawn in full when the pose has stopped changing. */
  #moveTo(pose) {
    Object.assign(this, { pose, animation: null });
    this.tooltip.hidden = true;
    clearTimeout(this.settleTimer);
    this.settleTimer = setTimeout(() => {
      this.settleTimer = null;
      this.requestFrame();
    }, SETTLE_MILLISECONDS);
    this.requestFrame();
  }

  #startDrag(event) {
    if (!this.cloud) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.drag = { x: event.offsetX, y: event.offsetY, hasMoved: false, isPan: event.button !== 0 || event.shiftKey };
  }

  #continueDrag({ offsetX, offsetY }) {
    const { drag, pose } = this, stepX = offsetX - drag.x, stepY = offsetY - drag.y, [, height] = this.size;
    if (!drag.hasMoved && Math.hypot(stepX, stepY) < DRAG_THRESHOLD) return;
    Object.assign(drag, { x: offsetX, y: offsetY, hasMoved: true });
    this.#moveTo(drag.isPan ? panPose(pose, -stepX / height, stepY / height) : rotatePose(pose, -stepX * RADIANS_PER_PIXEL, stepY * RADIANS_PER_PIXEL));
  }

  #endDrag(event) {
    const isClick = this.drag && !this.drag.hasMoved && event.button === 0;
    this.drag = null;
    if (isClick) this.onPick(this.pickPoint(event.offsetX, event.offsetY), event);
  }

  #zoomAtPointer(event) {
    event.preventDefault();
    if (!this.cloud) return;
    const [width, height] = this.size, pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    this.#moveTo(zoomPose(this.pose, Math.exp(pixels / 500), (event.offsetX - width / 2) / height, 0.5 - event.offsetY / height));
  }

  #showTooltip({ offsetX, offsetY }) {
    const index = this.pickPoint(offsetX, offsetY), text = index < 0 ? "" : this.describePoint(index);
    Object.assign(this.tooltip, { hidden: !text, textContent: text });
    Object.assign(this.tooltip.style, { left: `${offsetX + 14}px`, top: `${offsetY + 14}px` });
  }
}
