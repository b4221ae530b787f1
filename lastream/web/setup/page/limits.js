// One limit: the histogram of the good parts, with the limits as lines to drag, and fields to type them in.
import { element, shape } from "./elements.js";

const BINS = 50;

export function chartOf({ title, unit, low, high, values }, change) {
  const limits = Object.fromEntries([["min", low], ["max", high]].filter(([, value]) => value !== null));
  const [least, most] = [Math.min(...values, ...Object.values(limits)), Math.max(...values, ...Object.values(limits))];
  const margin = 0.25 * (most - least) || 0.1 * most;
  const [left, span] = [least - margin, most - least + 2 * margin];
  const tidy = (value) => Number(value.toFixed(Math.max(0, 2 - Math.floor(Math.log10(span)))));
  const percent = (value) => `${(100 * (value - left)) / span}%`;

  const counts = Array(BINS).fill(0);
  for (const value of values) counts[Math.floor((BINS * (value - left)) / span)] += 1;
  const svg = shape("svg", { role: "img", "aria-label": `Histogram of ${title}` }, ...counts.flatMap((count, bin) => {
    const [middle, height] = [left + (span * (bin + 0.5)) / BINS, 4 + (90 * count) / Math.max(...counts)];
    const kind = middle < (low ?? -Infinity) || middle > (high ?? Infinity) ? "bar outside" : "bar";
    const box = { x: `${(100 * bin) / BINS}%`, width: `${90 / BINS}%`, y: `${100 - height}%`, height: `${height}%` };
    return count ? [shape("rect", { ...box, class: kind })] : [];
  }));

  const fields = {};
  for (const [side, value] of Object.entries(limits)) {
    const lines = ["limit", `grip ${side}`].map((kind) => shape("line", { x1: percent(value), x2: percent(value), y1: 0, y2: "100%", class: kind }));
    const valueAt = ({ clientX }) => {
      const box = svg.getBoundingClientRect();
      return Math.max(tidy(left + span * Math.min(Math.max((clientX - box.left) / box.width, 0), 1)), 0);
    };
    lines[1].onpointerdown = (event) => lines[1].setPointerCapture(event.pointerId);
    lines[1].onpointermove = (event) => {
      if (!lines[1].hasPointerCapture(event.pointerId)) return;
      fields[side].value = valueAt(event);
      for (const line of lines) for (const end of ["x1", "x2"]) line.setAttribute(end, percent(valueAt(event)));
    };
    lines[1].onpointerup = (event) => change({ ...limits, [side]: valueAt(event) });
    svg.append(...lines);
  }

  const isBand = low !== null && high !== null;
  const band = isBand ? { nominal: Number(((low + high) / 2).toFixed(6)), tolerance: Number(((high - low) / 2).toFixed(6)) } : {};
  const form = element("form", ...Object.entries({ ...limits, ...band }).map(([name, value]) => {
    fields[name] = Object.assign(element("input"), { name, value, type: "number", step: "any", required: true });
    const given = Object.keys(name in band ? band : limits);
    fields[name].onchange = () => form.reportValidity() && change(Object.fromEntries(given.map((key) => [key, fields[key].valueAsNumber])));
    return element("label", name, fields[name]);
  }));
  form.onsubmit = (event) => event.preventDefault();
  return element("div", element("h2", `${title}, ${unit}`), svg, form);
}
