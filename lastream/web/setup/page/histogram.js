// The good parts' values over a scale, with the limits as lines to drag.
import { shape } from "./elements.js";

const BINS = 50;
const MOST_TICKS = 6;
const LEAST_DRAG_PX = 6; // a finger moves this much in a tap

// `limits` has `min`, `max` or both. `moved` gets a side and its value during a drag, and `dropped` at its end.
export function histogramOf(title, values, limits, moved, dropped) {
  const [least, most] = [Math.min, Math.max].map((end) => end(...values, ...Object.values(limits)));
  const margin = 0.25 * (most - least) || 0.1 * most;
  const left = Math.max(least - margin, -0.25 * margin);
  const span = most + margin - left;
  const axis = { left, span, percent: (value) => `${(100 * (value - left)) / span}%` };
  const plot = shape("svg", { class: "plot", role: "img", "aria-label": `Histogram of ${title}` }, ...barsOf(values, limits, axis));
  for (const [side, value] of Object.entries(limits)) {
    plot.append(...linesOf(plot, side, value, axis, (to) => moved(side, to), (to) => dropped(side, to)));
  }
  return [plot, shape("svg", { class: "scale" }, ...ticksOf(axis))];
}

function barsOf(values, { min = -Infinity, max = Infinity }, { left, span }) {
  const bins = Array.from({ length: BINS }, () => []);
  for (const value of values) bins[Math.floor((BINS * (value - left)) / span)]?.push(value);
  const tallest = Math.max(...bins.map((bin) => bin.length));
  const bars = bins.flatMap((bin, place) => {
    const height = 4 + (76 * bin.length) / tallest;
    const box = { x: `${(100 * place) / BINS}%`, width: `${90 / BINS}%`, y: `${100 - height}%`, height: `${height}%` };
    const isOutside = bin.some((value) => value < min || value > max);
    return bin.length ? [shape("rect", { ...box, class: isOutside ? "bar outside" : "bar" })] : [];
  });
  if (!tallest) return [];
  const top = bins.findIndex((bin) => bin.length === tallest);
  return [...bars, shape("text", { x: `${(100 * (top + 0.45)) / BINS}%`, y: "16%", "text-anchor": "middle" }, `${Math.round((100 * tallest) / values.length)} %`)];
}

// At multiples of 1, 2 or 5 times a power of ten.
function ticksOf({ left, span, percent }) {
  const power = 10 ** Math.floor(Math.log10(span / MOST_TICKS));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => span / each <= MOST_TICKS);
  const decimals = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  const ticks = [];
  for (let count = Math.ceil(left / step); count * step < left + span; count += 1) {
    const x = percent(count * step);
    ticks.push(shape("line", { x1: x, x2: x, y1: 0, y2: 4 }), shape("text", { x, y: 16, "text-anchor": "middle" }, (count * step).toFixed(decimals)));
  }
  return ticks;
}

// A limit moves by as much as the pointer does, and not to where it is. So taking hold of one leaves it in place.
function linesOf(plot, side, value, { left, span, percent }, moved, dropped) {
  const lines = ["limit", `grip ${side}`].map((kind) => shape("line", { x1: percent(value), x2: percent(value), y1: 0, y2: "100%", class: kind }));
  const grip = lines[1];
  const decimals = Math.max(0, 2 - Math.floor(Math.log10(span)));
  let [startX, to] = [null, value];
  const place = (latest) => {
    to = latest;
    for (const line of lines) for (const end of ["x1", "x2"]) line.setAttribute(end, percent(to));
    moved(to);
  };
  grip.onpointerdown = (event) => {
    grip.setPointerCapture(event.pointerId);
    startX = event.clientX;
  };
  grip.onpointermove = ({ clientX }) => {
    if (startX === null || (to === value && Math.abs(clientX - startX) < LEAST_DRAG_PX)) return;
    const wanted = value + (span * (clientX - startX)) / plot.getBoundingClientRect().width;
    place(Number(Math.min(Math.max(wanted, left, 0), left + span).toFixed(decimals)));
  };
  grip.onpointerup = () => {
    startX = null;
    if (to !== value) dropped(to);
  };
  grip.onpointercancel = () => {
    startX = null;
    place(value);
  };
  return lines;
}
