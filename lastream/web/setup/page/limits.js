// A chart for each limit, with fields to type it in. The fields are made once, so that typing goes on undisturbed.
import { byId, element } from "./elements.js";
import { forget, onEdit, readFields, sendFields, showFields } from "./fields.js";
import { histogramOf } from "./histogram.js";
import { send } from "./station.js";

const BAND = ["nominal", "tolerance"];

let charts = new Map();

export function showLimits(limits, isTaught) {
  const before = charts;
  charts = new Map();
  for (const limit of limits) {
    const key = JSON.stringify([limit.path, Object.keys(sidesOf(limit))]);
    charts.set(key, before.get(key) ?? chartOf(limit));
    charts.get(key).show(limit, isTaught);
  }
  if ([...charts.keys()].join() === [...before.keys()].join()) return;
  byId("charts").replaceChildren(...[...charts.values()].flatMap(({ box }, place) => {
    const { product } = limits[place];
    return product && product !== limits[place - 1]?.product ? [element("h2", `Product ${product}`), box] : [box];
  }));
}

function sidesOf({ low, high }) {
  return Object.fromEntries([["min", low], ["max", high]].filter(([, value]) => value !== null));
}

// Both ways to give a limit that has two sides, from either.
function bothForms(keys) {
  const tidy = (value) => Number(value.toFixed(9));
  if ("nominal" in keys) return { ...keys, min: Math.max(tidy(keys.nominal - keys.tolerance), 0), max: tidy(keys.nominal + keys.tolerance) };
  if (!("min" in keys && "max" in keys)) return keys;
  return { ...keys, nominal: tidy((keys.min + keys.max) / 2), tolerance: tidy((keys.max - keys.min) / 2) };
}

function chartOf(first) {
  const { path, title, unit } = first;
  const names = Object.keys(bothForms(sidesOf(first)));
  const form = element("form", ...names.map((name) => {
    return element("label", name, Object.assign(element("input"), { name, inputMode: "decimal", required: true, autocomplete: "off" }));
  }));
  const plot = element("div");
  // Tab goes past these, from one limit's last field to the next one's first.
  const undo = Object.assign(element("button", "Undo"), { className: "undo", tabIndex: -1, hidden: true });
  const useTaught = Object.assign(element("button", "Use taught"), { className: "use-taught", tabIndex: -1 });
  const earlier = []; // the limits before each change
  let sides = sidesOf(first); // as the station has them

  async function change(keys) {
    const old = sides;
    forget(form, names.filter((name) => !(name in keys)));
    const wanted = bothForms(keys);
    // At once, as the next key may already go to one of the other fields.
    if (!(wanted.min >= wanted.max)) showFields(form, wanted);
    if (!(await sendFields(form, keys, () => send("limit", { path, keys })))) return;
    if (Object.keys(old).some((side) => old[side] !== wanted[side])) earlier.push(old);
    sides = Object.fromEntries(Object.keys(old).map((side) => [side, wanted[side]]));
    undo.hidden = !earlier.length;
  }

  onEdit(form, (field) => {
    const given = names.filter((name) => BAND.includes(name) === BAND.includes(field.name));
    const keys = readFields(form, { names: given });
    if (keys) change(keys);
  });
  undo.onclick = () => {
    forget(form, names);
    send("limit", { path, keys: earlier.pop() });
    undo.hidden = !earlier.length;
  };
  useTaught.onclick = () => {
    forget(form, names);
    earlier.push(sides);
    undo.hidden = false;
    send("use_taught", { path });
  };

  function show(limit, isTaught) {
    sides = sidesOf(limit);
    showFields(form, bothForms(sides));
    useTaught.hidden = !(limit.is_own && isTaught);
    const moved = (side, value) => {
      forget(form, names);
      showFields(form, bothForms({ ...sides, [side]: value }));
    };
    plot.replaceChildren(...histogramOf(title, limit.values, sides, moved, (side, value) => change({ ...sides, [side]: value })));
  }

  return { show, box: element("div", element("header", element("h3", `${title}, ${unit}`), useTaught, undo), plot, form) };
}
