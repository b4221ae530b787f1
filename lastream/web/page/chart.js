// Draws a run chart of one diameter: the latest parts, oldest on the left, between their limits.
import { svgElement } from "./elements.js";

const MIN_SLOTS = 30; // the chart is wide enough for this many parts, even while there are fewer
const MARGIN_PX = 10;
// SVG paths, drawn from a part's point. `above` and `below` are for a value that is off the scale.
const MARKERS = {
  PASS: "m-1.5 0a1.5 1.5 0 0 0 3 0a1.5 1.5 0 0 0 -3 0",
  FAIL: "m-4 -4l8 8m0 -8l-8 8",
  UNKNOWN: "m0 -5l5 5l-5 5l-5 -5z",
  above: "m-5 4l5 -8l5 8z",
  below: "m-5 -4l5 8l5 -8z",
};

export function drawChart(svg, { ids, values, verdicts, limits }) {
  const measured = values.filter((value) => value !== null);
  if (!measured.length && !limits.length) {
    svg.replaceChildren();
    return;
  }
  const [low, high] = scaleOf(measured, limits);
  const { width, height } = svg.getBoundingClientRect();
  const right = width - 4 * parseFloat(getComputedStyle(svg).fontSize); // the labels are beyond this
  const slotWidth = (right - MARGIN_PX) / Math.max(values.length, MIN_SLOTS);
  const x = (index) => right - slotWidth * (values.length - 0.5 - index);
  const y = (value) => {
    const shareFromTop = Math.min(Math.max((high - value) / (high - low), 0), 1);
    return MARGIN_PX + (height - 2 * MARGIN_PX) * shareFromTop;
  };

  function markerOf(value, verdict) {
    if (value > high) return MARKERS.above;
    if (value < low) return MARKERS.below;
    return MARKERS[verdict ?? "PASS"];
  }

  const markers = values.flatMap((value, index) => {
    if (value === null) return [];
    const verdict = verdicts[index];
    const d = `M${x(index)} ${y(value)}${markerOf(value, verdict)}`;
    const tooltip = svgElement("title", {}, `Part ${ids[index]}: ${value}`);
    return [svgElement("path", { d, class: `part ${verdict ?? ""}` }, tooltip)];
  });
  const label = (value, text, kind) => svgElement("text", { x: right + 6, y: y(value), class: kind }, text);
  const decimals = Math.max(0, Math.ceil(-Math.log10(high - low)) + 1);
  const isClearOfLimits = (tick) => limits.every((limit) => Math.abs(y(limit) - y(tick)) > 1.5 * MARGIN_PX);
  svg.replaceChildren(
    svgElement("path", { d: `M0 ${y(low)}H${right}M0 ${y(high)}H${right}`, class: "rule" }),
    svgElement("path", { d: limits.map((limit) => `M0 ${y(limit)}H${right}`).join(""), class: "limit" }),
    ...[low, high].filter(isClearOfLimits).map((tick) => label(tick, tick.toFixed(decimals), "")),
    ...limits.map((limit) => label(limit, String(limit), "limit")),
    ...markers,
  );
}

// Returns the two ends of the scale. With two limits, it ends within one band's width of them, so that an outlier
// cannot flatten the band.
function scaleOf(values, limits) {
  let low = Math.min(...values, ...limits);
  let high = Math.max(...values, ...limits);
  if (limits.length === 2) {
    const band = limits[1] - limits[0];
    low = Math.max(low, limits[0] - band);
    high = Math.min(high, limits[1] + band);
  }
  const margin = Math.max(0.1 * (high - low), 0.0005 * high, 0.001);
  return [low - margin, high + margin];
}
