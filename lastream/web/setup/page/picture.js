// Shows the picture with its outlines, line and region, and follows drags on it. Points are in the camera's pixels.
import { byId, svgElement } from "./elements.js";

const CLICK_PX = 6; // on the screen; a shorter drag is a click
const LINE_REACH_PX = 1e5; // a slanted line is drawn this far each way, so that it crosses the whole picture

const overlay = byId("marks");
let sizePx = [1, 1];
let view = { outlines: [] }; // what the station found in the picture
let counting = {}; // the job's section of that name
let drag = null;

export function showPicture(figures, picture) {
  const canvas = byId("shown");
  if (picture) {
    sizePx = figures.size;
    canvas.width = picture.width;
    canvas.height = picture.height;
    canvas.getContext("2d").drawImage(picture, 0, 0);
    overlay.setAttribute("viewBox", `0 0 ${sizePx.join(" ")}`);
  }
  canvas.style.opacity = picture ? 1 : 0.3;
  view = figures;
  drawOverlay();
}

export function showCounting(settings) {
  counting = settings;
  drawOverlay();
}

// `currentTool` returns "line", "region", "box" or null. `onDone` gets that tool, or "click", and the drag's two ends.
export function onDrag(currentTool, onDone) {
  overlay.onpointerdown = (event) => {
    const tool = currentTool();
    if (!tool) return;
    overlay.setPointerCapture(event.pointerId);
    drag = { tool, from: pointOf(event), to: pointOf(event), startEvent: event };
  };
  overlay.onpointermove = (event) => {
    if (!drag) return;
    drag.to = pointOf(event);
    drawOverlay();
  };
  overlay.onpointerup = (event) => {
    if (!drag) return;
    const movedPx = Math.hypot(event.clientX - drag.startEvent.clientX, event.clientY - drag.startEvent.clientY);
    onDone(movedPx < CLICK_PX ? "click" : drag.tool, drag.from, pointOf(event));
    drag = null;
    drawOverlay();
  };
}

// Returns x, y, width and height of the box between two corners.
export function boxOf([x1, y1], [x2, y2]) {
  return [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x1 - x2), Math.abs(y1 - y2)];
}

// Returns the point of the picture that is under the pointer, or else the nearest one.
function pointOf({ clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(overlay.getScreenCTM().inverse());
  return [x, y].map((value, axis) => Math.round(Math.min(Math.max(value, 0), sizePx[axis])));
}

function drawOverlay() {
  const [width, height] = sizePx;
  const shapes = view.outlines.map(({ points, verdict }) => {
    return svgElement("polygon", { points: points.join(" "), class: verdict ?? "" });
  });
  if (counting.region) {
    // The path is the whole picture with the region cut out of it, and shades what is not looked at.
    const { x_px, y_px, width_px, height_px } = counting.region;
    const region = `M${x_px} ${y_px}h${width_px}v${height_px}h${-width_px}Z`;
    shapes.push(svgElement("path", { d: `M0 0H${width}V${height}H0Z ${region}` }));
  }
  const lineEnds = drag?.tool === "line" ? [drag.from, drag.to] : (endsOf(counting.line) ?? view.line);
  if (lineEnds) {
    const [[x1, y1], [x2, y2]] = lineEnds;
    shapes.push(svgElement("line", { x1, y1, x2, y2 }));
  }
  if (drag && drag.tool !== "line") {
    const [x, y, boxWidth, boxHeight] = boxOf(drag.from, drag.to);
    shapes.push(svgElement("rect", { x, y, width: boxWidth, height: boxHeight }));
  }
  // The inner svg clips what lies beyond the picture.
  overlay.replaceChildren(svgElement("svg", { width, height }, ...shapes));
}

// Returns the two ends to draw the job's `counting.line` between, or null if it has none.
function endsOf(line) {
  if (!line) return null;
  if (line.through_px) {
    const [[x1, y1], [x2, y2]] = line.through_px;
    const scale = LINE_REACH_PX / Math.hypot(x2 - x1, y2 - y1);
    return [-scale, scale].map((factor) => [x1 + factor * (x2 - x1), y1 + factor * (y2 - y1)]);
  }
  const [width, height] = sizePx;
  if (line.x_px === null) return [[0, line.y_px], [width, line.y_px]];
  return [[line.x_px, 0], [line.x_px, height]];
}
