// The picture, what is outlined on it, and dragging on it. Places are in the camera's pixels.
import { byId, shape } from "./elements.js";

const CLICK_PX = 6; // on the screen; a shorter drag is a click
const FAR = 1e5;

const marks = byId("marks");
let [size, seen, counting, drag] = [[1, 1], { outlines: [] }, {}, null];

export function showPicture(figures, picture) {
  const canvas = byId("shown");
  if (picture) {
    [canvas.width, canvas.height, size] = [picture.width, picture.height, figures.size];
    canvas.getContext("2d").drawImage(picture, 0, 0);
    marks.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  }
  canvas.style.opacity = picture ? 1 : 0.3;
  seen = figures;
  draw();
}

export function showCounting(settings) {
  counting = settings;
  draw();
}

// `toolNow` gives "line", "region", "box" or nothing. `done` gets the tool, or "click", and the drag's two ends.
export function onDrag(toolNow, done) {
  marks.onpointerdown = (event) => {
    if (!toolNow()) return;
    marks.setPointerCapture(event.pointerId);
    drag = { tool: toolNow(), from: placeOf(event), to: placeOf(event), start: event };
  };
  marks.onpointermove = (event) => {
    if (!drag) return;
    drag.to = placeOf(event);
    draw();
  };
  marks.onpointerup = (event) => {
    if (!drag) return;
    const isClick = Math.hypot(event.clientX - drag.start.clientX, event.clientY - drag.start.clientY) < CLICK_PX;
    done(isClick ? "click" : drag.tool, drag.from, placeOf(event));
    drag = null;
    draw();
  };
}

export function boxOf(from, to) {
  return [Math.min(from[0], to[0]), Math.min(from[1], to[1]), Math.abs(from[0] - to[0]), Math.abs(from[1] - to[1])];
}

function placeOf({ clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(marks.getScreenCTM().inverse());
  return [x, y].map((value, axis) => Math.round(Math.min(Math.max(value, 0), size[axis])));
}

function draw() {
  const drawn = seen.outlines.map(({ points, verdict }) => shape("polygon", { points: points.join(" "), class: verdict ?? "" }));
  if (counting.region) {
    const { x_px, y_px, width_px, height_px } = counting.region;
    drawn.push(shape("path", { d: `M0 0H${size[0]}V${size[1]}H0Z M${x_px} ${y_px}h${width_px}v${height_px}h${-width_px}Z` }));
  }
  const ends = drag?.tool === "line" ? [drag.from, drag.to] : (endsOf(counting.line) ?? seen.line);
  if (ends) drawn.push(shape("line", { x1: ends[0][0], y1: ends[0][1], x2: ends[1][0], y2: ends[1][1] }));
  if (drag && drag.tool !== "line") {
    const [x, y, width, height] = boxOf(drag.from, drag.to);
    drawn.push(shape("rect", { x, y, width, height }));
  }
  // The inner one cuts off what lies beyond the picture.
  marks.replaceChildren(shape("svg", { width: size[0], height: size[1] }, ...drawn));
}

function endsOf(line) {
  if (!line) return null;
  if (!line.through_px) return line.x_px === null ? [[0, line.y_px], [size[0], line.y_px]] : [[line.x_px, 0], [line.x_px, size[1]]];
  const [a, b] = line.through_px;
  const reach = FAR / Math.hypot(b[0] - a[0], b[1] - a[1]);
  return [-reach, reach].map((share) => a.map((value, axis) => value + share * (b[axis] - value)));
}
