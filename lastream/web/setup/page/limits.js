// A chart for each limit, with fields to type it in. The fields are made once, so that an update cannot disturb typing.
import { byId, element, elementWith } from "./elements.js";
import { discardTyping, onEdit, readFields, sendFields, showFields } from "./fields.js";
import { histogramOf } from "./histogram.js";
import { send } from "./station.js";

const NOMINAL_FORM = ["nominal", "tolerance"]; // the other way to give a limit is by `min` and `max`

let charts = new Map();

export function showLimits(limits, isTaught) {
  const oldCharts = charts;
  charts = new Map();
  for (const limit of limits) {
    const key = JSON.stringify([limit.path, Object.keys(sidesOf(limit))]);
    const chart = oldCharts.get(key) ?? chartOf(limit);
    charts.set(key, chart);
    chart.show(limit, isTaught);
  }
  const areSameCharts = [...charts.keys()].join() === [...oldCharts.keys()].join();
  if (areSameCharts) return;
  const children = [];
  for (const [index, { box }] of [...charts.values()].entries()) {
    const { product } = limits[index];
    if (product && product !== limits[index - 1]?.product) children.push(element("h2", `Product ${product}`));
    children.push(box);
  }
  byId("charts").replaceChildren(...children);
}

// Returns the limit as `min`, `max` or both.
function sidesOf({ low, high }) {
  const sides = {};
  if (low !== null) sides.min = low;
  if (high !== null) sides.max = high;
  return sides;
}

// Completes a limit with two sides, so that it has `min` and `max` as well as `nominal` and `tolerance`.
function withBothForms(keys) {
  const tidy = (value) => Number(value.toFixed(9));
  if ("nominal" in keys) {
    const { nominal, tolerance } = keys;
    return { ...keys, min: Math.max(tidy(nominal - tolerance), 0), max: tidy(nominal + tolerance) };
  }
  if (!("min" in keys && "max" in keys)) return keys;
  return { ...keys, nominal: tidy((keys.min + keys.max) / 2), tolerance: tidy((keys.max - keys.min) / 2) };
}

function labelledField(name) {
  const field = elementWith("input", { name, inputMode: "decimal", required: true, autocomplete: "off" });
  return element("label", name, field);
}

// Returns the chart's `box`, and `show`, which updates it with the limit as the station has it.
function chartOf(firstLimit) {
  const { path, title, unit } = firstLimit;
  let sides = sidesOf(firstLimit); // as the station has them
  const undoStack = []; // the sides before each change
  const names = Object.keys(withBothForms(sides));
  const form = element("form", ...names.map(labelledField));
  const plot = element("div");
  // Tab skips these buttons, and goes from one limit's last field to the next one's first.
  const undo = elementWith("button", { className: "undo", tabIndex: -1, hidden: true }, "Undo");
  const useTaught = elementWith("button", { className: "use-taught", tabIndex: -1 }, "Use taught");

  async function change(keys) {
    const oldSides = sides;
    discardTyping(form, names.filter((name) => !(name in keys)));
    const wanted = withBothForms(keys);
    // The other fields are filled before the station answers, as the next key may already go to one of them.
    const isCrossed = wanted.min >= wanted.max;
    if (!isCrossed) showFields(form, wanted);
    const isAccepted = await sendFields(form, keys, () => send("limit", { path, keys }));
    if (!isAccepted) return;
    const sideNames = Object.keys(oldSides);
    if (sideNames.some((side) => oldSides[side] !== wanted[side])) undoStack.push(oldSides);
    sides = Object.fromEntries(sideNames.map((side) => [side, wanted[side]]));
    undo.hidden = !undoStack.length;
  }

  function showDrag(side, value) {
    discardTyping(form, names);
    showFields(form, withBothForms({ ...sides, [side]: value }));
  }

  function endDrag(side, value) {
    change({ ...sides, [side]: value });
  }

  function show(limit, isTaught) {
    sides = sidesOf(limit);
    showFields(form, withBothForms(sides));
    useTaught.hidden = !(limit.is_set_by_user && isTaught);
    plot.replaceChildren(...histogramOf(title, limit.values, sides, showDrag, endDrag));
  }

  onEdit(form, (field) => {
    const namesOfSameForm = names.filter((name) => NOMINAL_FORM.includes(name) === NOMINAL_FORM.includes(field.name));
    const keys = readFields(form, { names: namesOfSameForm });
    if (keys) change(keys);
  });
  undo.onclick = () => {
    discardTyping(form, names);
    send("limit", { path, keys: undoStack.pop() });
    undo.hidden = !undoStack.length;
  };
  useTaught.onclick = () => {
    discardTyping(form, names);
    undoStack.push(sides);
    undo.hidden = false;
    send("use_taught", { path });
  };

  const header = element("header", element("h3", `${title}, ${unit}`), useTaught, undo);
  return { show, box: element("div", header, plot, form) };
}
