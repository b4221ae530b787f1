// One diameter of the latest parts, oldest on the left, between its limits.
import { shape } from "./elements.js";

const LEAST_SLOTS = 30;
const MARGIN_PX = 10;
const SHAPES = {
  PASS: "m-1.5 0a1.5 1.5 0 0 0 3 0a1.5 1.5 0 0 0 -3 0",
  FAIL: "m-4 -4l8 8m0 -8l-8 8",
  UNKNOWN: "m0 -5l5 5l-5 5l-5 -5z",
  above: "m-5 4l5 -8l5 8z",
  below: "m-5 -4l5 8l5 -8z",
};

export function drawChart(svg, parts) {
  const { values, limits } = parts;
  const { width, height } = svg.getBoundingClientRect();
  const right = width - 4 * parseFloat(getComputedStyle(svg).fontSize);
  const range = rangeOf(values.filter((value) => value !== null), limits);
  if (!range) return svg.replaceChildren();

  const [low, high] = range;
  const step = (right - MARGIN_PX) / Math.max(values.length, LEAST_SLOTS);
  const x = (place) => right - step * (values.length - 0.5 - place);
  const y = (value) => MARGIN_PX + (height - 2 * MARGIN_PX) * Math.min(Math.max((high - value) / (high - low), 0), 1);

  const label = (value, text, kind) => shape("text", { x: right + 6, y: y(value), class: kind }, text);
  const places = Math.max(0, Math.ceil(-Math.log10(high - low)) + 1);
  const ticks = [low, high].filter((tick) => limits.every((limit) => Math.abs(y(limit) - y(tick)) > 1.5 * MARGIN_PX));
  const marks = values.flatMap((value, place) => {
    if (value === null) return [];
    const verdict = parts.verdicts[place];
    const outline = SHAPES[value > high ? "above" : value < low ? "below" : (verdict ?? "PASS")];
    const mark = shape("path", { d: `M${x(place)} ${y(value)}${outline}`, class: `part ${verdict ?? ""}` });
    mark.append(shape("title", {}, `Part ${parts.ids[place]}: ${value}`));
    return [mark];
  });
  svg.replaceChildren(
    shape("path", { d: `M0 ${y(low)}H${right}M0 ${y(high)}H${right}`, class: "rule" }),
    shape("path", { d: limits.map((limit) => `M0 ${y(limit)}H${right}`).join(""), class: "limit" }),
    ...ticks.map((tick) => label(tick, tick.toFixed(places), "")),
    ...limits.map((limit) => label(limit, String(limit), "limit")),
    ...marks,
  );
}

// Between two limits, a stray part is shown at the edge, so that it cannot flatten the band.
function rangeOf(values, limits) {
  if (!values.length && !limits.length) return null;
  let [low, high] = [Math.min(...values, ...limits), Math.max(...values, ...limits)];
  if (limits.length === 2) {
    const band = limits[1] - limits[0];
    [low, high] = [Math.max(low, limits[0] - band), Math.min(high, limits[1] + band)];
  }
  const margin = Math.max(0.1 * (high - low), 0.0005 * high, 0.001);
  return [low - margin, high + margin];
}
