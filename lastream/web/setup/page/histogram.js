// A histogram of the good parts' values, with the limits as lines that can be dragged.
import { svgElement } from "./elements.js";

const BINS = 50;
const MAX_TICKS = 6;
const LABEL_MARGIN = 18; // percent of the plot's width, which keeps the tallest bar's label inside it
const MIN_DRAG_PX = 6; // a finger may move this much in a tap

// Returns the plot and its scale. `limits` has `min`, `max` or both.
// `onMove` gets a limit's side and its value during a drag, and `onDrop` gets them at the end of it.
export function histogramOf(title, values, limits, onMove, onDrop) {
  const axis = axisOver([...values, ...Object.values(limits)]);
  const attributes = { class: "plot", role: "img", "aria-label": `Histogram of ${title}` };
  const plot = svgElement("svg", attributes, ...barsOf(values, limits, axis));
  for (const [side, value] of Object.entries(limits)) {
    plot.append(...draggableLimit(plot, side, value, axis, onMove, onDrop));
  }
  return [plot, svgElement("svg", { class: "scale" }, ...ticksOf(axis))];
}

// Returns the value at the `left` end of the axis, its `span`, and `xOf`, which places a value on it.
function axisOver(values) {
  const lowest = Math.min(...values);
  const highest = Math.max(...values);
  const margin = 0.25 * (highest - lowest) || 0.1 * highest;
  const left = Math.max(lowest - margin, -0.25 * margin); // no value is below 0
  const span = highest + margin - left;
  return { left, span, xOf: (value) => `${(100 * (value - left)) / span}%` };
}

// Returns a bar for each bin that has values, and a label with the tallest bar's share.
function barsOf(values, { min = -Infinity, max = Infinity }, { left, span }) {
  const bins = Array.from({ length: BINS }, () => []);
  for (const value of values) bins[Math.floor((BINS * (value - left)) / span)]?.push(value);
  const tallest = Math.max(...bins.map((bin) => bin.length));
  if (!tallest) return [];
  const bars = bins.flatMap((bin, index) => {
    if (!bin.length) return [];
    const height = 4 + (76 * bin.length) / tallest;
    const box = { x: `${(100 * index) / BINS}%`, width: `${90 / BINS}%`, y: `${100 - height}%`, height: `${height}%` };
    const isOutside = bin.some((value) => value < min || value > max);
    return [svgElement("rect", { ...box, class: isOutside ? "bar outside" : "bar" })];
  });
  const tallestIndex = bins.findIndex((bin) => bin.length === tallest);
  const labelX = Math.min(Math.max((100 * (tallestIndex + 0.45)) / BINS, LABEL_MARGIN), 100 - LABEL_MARGIN);
  const label = `${Math.round((100 * tallest) / values.length)} % of parts`;
  return [...bars, svgElement("text", { x: `${labelX}%`, y: "16%", "text-anchor": "middle" }, label)];
}

// The ticks are at multiples of 1, 2 or 5 times a power of ten.
function ticksOf({ left, span, xOf }) {
  const power = 10 ** Math.floor(Math.log10(span / MAX_TICKS));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => span / each <= MAX_TICKS);
  const decimals = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  const ticks = [];
  for (let count = Math.ceil(left / step); count * step < left + span; count += 1) {
    const x = xOf(count * step);
    ticks.push(svgElement("line", { x1: x, x2: x, y1: 0, y2: 4 }));
    ticks.push(svgElement("text", { x, y: 16, "text-anchor": "middle" }, (count * step).toFixed(decimals)));
  }
  return ticks;
}

// Returns the limit's line, and a wider one to grip it by. The limit moves by as much as the pointer does, and not to
// where the pointer is, so taking hold of it does not change it.
function draggableLimit(plot, side, startValue, { left, span, xOf }, onMove, onDrop) {
  const x = xOf(startValue);
  const line = svgElement("line", { x1: x, x2: x, y1: 0, y2: "100%", class: "limit" });
  const grip = svgElement("line", { x1: x, x2: x, y1: 0, y2: "100%", class: `grip ${side}` });
  const decimals = Math.max(0, 2 - Math.floor(Math.log10(span)));
  let value = startValue;
  let startX = null; // of the pointer, during a drag

  function moveTo(newValue) {
    value = newValue;
    for (const each of [line, grip]) {
      each.setAttribute("x1", xOf(value));
      each.setAttribute("x2", xOf(value));
    }
    onMove(side, value);
  }

  grip.onpointerdown = (event) => {
    grip.setPointerCapture(event.pointerId);
    startX = event.clientX;
  };
  grip.onpointermove = ({ clientX }) => {
    if (startX === null) return;
    const movedPx = clientX - startX;
    if (value === startValue && Math.abs(movedPx) < MIN_DRAG_PX) return;
    const wanted = startValue + (span * movedPx) / plot.getBoundingClientRect().width;
    const onAxis = Math.min(Math.max(wanted, left, 0), left + span);
    moveTo(Number(onAxis.toFixed(decimals)));
  };
  grip.onpointerup = () => {
    startX = null;
    if (value !== startValue) onDrop(side, value);
  };
  grip.onpointercancel = () => {
    startX = null;
    moveTo(startValue);
  };
  return [line, grip];
}
