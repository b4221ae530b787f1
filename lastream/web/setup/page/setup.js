// The steps. The station keeps all the work, so this page only shows it and sends changes.
import { byId, element, figuresAndPicture, fill, guarded, put } from "./elements.js";
import { chartOf } from "./limits.js";
import { boxOf, onDrag, showCounting, showPicture } from "./picture.js";

const LIVE_MS = 150;
const IDLE_MS = 1000;

let state = null;
let [refusal, trouble] = ["", ""]; // of the last change, and of the picture
let wake = () => {};
let isDirty = false; // something has changed since the picture was asked for

const stop = () => byId("scrub").valueAsNumber;
const all = (selector) => document.querySelectorAll(selector);
const fieldsOf = (form) => Object.fromEntries([...form.elements].filter((field) => field.name).map((field) => [field.name, valueOf(field)]));

function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  return field.value === "" ? null : field.type === "number" ? field.valueAsNumber : field.value;
}

function refresh() {
  isDirty = true;
  wake();
}

let sending = Promise.resolve();

// One at a time, in the order in which they were made. Gives the answer, or undefined if it was refused.
function send(step, body = {}) {
  sending = sending.then(async () => {
    refusal = "";
    try {
      return await (await guarded(`api/${step}`, { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) })).json();
    } catch (error) {
      refusal = error.status ? error.message : "The change did not reach the station. Is `lastream setup` still running?";
      byId("charts").filledWith = null; // so that a limit which was refused goes back
      return undefined;
    } finally {
      refresh();
    }
  });
  return sending;
}

async function follow() {
  for (;;) {
    let isBusy = false;
    isDirty = false;
    try {
      const { figures, picture } = await figuresAndPicture(await guarded(`api/picture?stop=${stop()}`));
      if (figures.revision !== state?.revision) state = await (await guarded("api/state")).json();
      isBusy = Boolean(figures.busy);
      showView(figures, picture);
      showState();
    } catch (error) {
      if (error.status === 404) return location.replace("/"); // the run has begun, and has its own page
      if (error.status) return put("problem", `${error.message} Reload the page to try again.`);
      trouble = byId("run").dataset.starting ? "" : "No answer. Is `lastream setup` still running? This page keeps trying.";
    }
    put("problem", refusal || state?.problem || trouble);
    const waitMs = isDirty ? 0 : isBusy || state?.source.is_live ? LIVE_MS : IDLE_MS;
    await new Promise((resolve) => setTimeout((wake = resolve), waitMs));
  }
}

function showView(figures, picture) {
  showPicture(figures, picture);
  picture?.close();
  trouble = figures.problem ?? "";
  if (figures.stops) Object.assign(byId("scrub"), { max: figures.stops - 1, hidden: figures.stops < 2 });
  put("about", `${state.source.name}${picture ? `, frame ${figures.frame}: ${figures.outlines.length} in view` : ""}`);
  put("progress", figures.busy ? figures.progress || "Working" : "");
  [byId("stop").hidden, byId("steps").disabled] = [!figures.busy, Boolean(figures.busy)];
  if (!figures.meters) return;
  const none = { topic: "No round part to measure", figure: "Focus, clipping and motion are measured on the rims of round parts", advice: "" };
  fill("meters", figures.meters.length ? figures.meters : [none], (meter) => {
    const item = element("li", element("b", meter === none ? meter.topic : `${meter.topic}: ${meter.advice ? "poor" : "good"}`), `${meter.figure}. ${meter.advice}`);
    return Object.assign(item, { className: meter === none ? "" : meter.advice ? "poor" : "good" });
  });
}

let shownRevision = null;

function showState() {
  fill("charts", state.limits, (limit, number) => chartOf(limit, (keys) => send("limit", { number, keys })));
  if (shownRevision === state.revision) return;
  const isFirst = shownRevision === null;
  shownRevision = state.revision;
  const isTriggered = state.counting.mode === "triggered";
  const { is_live, is_folder } = state.source;
  const applies = { live: is_live, folder: is_folder, triggered: isTriggered, belt: !isTriggered && !state.is_stills, snapshots: state.takes_snapshots };
  for (const part of all(Object.keys(applies).map((name) => `.${name}`).join())) {
    part.hidden = Object.entries(applies).some(([name, holds]) => part.classList.contains(name) && !holds);
  }
  if (!applies.belt) document.querySelector("[value=region]").checked = true;
  byId("stills").checked = state.is_stills;
  setFields("exposure", state.exposure);
  setFields("mode", { triggered: isTriggered, expect_parts: state.counting.expect_parts });
  setFields("plc", { host: state.plc?.host, allow_commands: state.plc?.allow_commands });
  if (isFirst) setFields("saving", { name: state.job.name });
  showCounting(state.counting);
  for (const step of ["part", "size", "teach"]) fill(`said-${step}`, state.said[step] ?? [], lineOf);
  for (const pile of all(".pile")) {
    const count = state.piles[pile.dataset.pile];
    pile.querySelector("small").textContent = count ? `${count} picture${count > 1 ? "s" : ""}` : pile.dataset.empty;
    pile.querySelector(".clear").hidden = !count;
  }
  showTeaching();
  showSaving(state.job, state.trial, state.is_stills && !isTriggered);
}

function showTeaching() {
  byId("learn").hidden = !state.is_stale || !state.gallery.length;
  fill("gallery", state.gallery, ({ number, name, picture, struck, left_out }) => {
    const card = element("button", Object.assign(new Image(), { src: picture, alt: name }));
    card.setAttribute("aria-pressed", struck);
    return Object.assign(card, { title: name, className: left_out ? "left-out" : "", onclick: () => send("strike", { number }) });
  });
  const tried = state.yield;
  const expected = tried && `${tried.passed} of the ${tried.of} good parts would pass: ${Math.floor((100 * tried.passed) / tried.of)} %. Drag a limit, or type the drawing's.`;
  const noLimits = state.gallery.length ? "This job only counts, so it has no limits." : "There are no limits yet. Step 5 teaches them.";
  put("yield", expected || (state.limits.length ? "Show good parts in step 5 to see their values here." : noLimits));
}

function showSaving(job, trial, isStills) {
  fill("tried", trial?.lines ?? [], lineOf);
  fill("rejects", trial?.rejects ?? [], ({ verdict, detail, picture }) => {
    const image = picture ? [Object.assign(new Image(), { src: picture, alt: "" })] : [];
    return element("div", ...image, element("p", element("b", verdict), ` ${detail}`));
  });
  byId("run").hidden = isStills;
  put("saved", job.is_saved ? `Saved as ${job.path}. Give it to \`lastream ${isStills ? "inspect" : "run"}\` with --config.` : "");
  put("text", job.text);
}

function lineOf(text) {
  return Object.assign(element("li", text), { className: /Warning|ESCAPE/.test(text) ? "poor" : "" });
}

function setFields(id, values) {
  for (const [name, value] of Object.entries(values)) {
    const field = byId(id).elements[name];
    if (field.type === "checkbox") field.checked = Boolean(value);
    else if (field !== document.activeElement) field.value = value ?? "";
  }
}

function showStep() {
  const step = [...all("section")].some((section) => `#${section.dataset.step}` === location.hash) ? location.hash.slice(1) : "picture";
  document.body.dataset.step = step;
  for (const section of all("section")) section.hidden = section.dataset.step !== step;
  for (const link of all("nav a")) link.setAttribute("aria-current", link.hash === `#${step}`);
}

async function save(run) {
  const { name } = fieldsOf(byId("saving"));
  let taken = await send("save", { name, run });
  if (taken?.length && confirm(`Replace ${taken.join(" and ")}?`)) taken = await send("save", { name, run, overwrite: true });
  if (run && taken?.length === 0) byId("run").dataset.starting = true;
}

for (const pile of all(".pile")) {
  const name = pile.dataset.pile;
  const chooser = Object.assign(element("input"), { type: "file", multiple: true, accept: "image/*" });
  chooser.onchange = async () => {
    for (const file of [...chooser.files]) {
      if ((await send(`upload?${new URLSearchParams({ pile: name, name: file.name })}`, file)) === undefined) break;
    }
    chooser.value = "";
  };
  pile.append(
    Object.assign(element("button", "Take this picture"), { onclick: () => send("take", { pile: name, stop: stop() }) }),
    Object.assign(element("label", "Add files", chooser), { className: "file" }),
    element("small"),
    Object.assign(element("button", "Clear"), { className: "clear", onclick: () => send("clear", { pile: name }) }),
  );
}

for (const form of all("form")) form.onsubmit = (event) => event.preventDefault();
for (const id of ["exposure", "mode", "plc"]) byId(id).onchange = () => send(id, fieldsOf(byId(id)));
byId("master").addEventListener("submit", () => send("master", { ...fieldsOf(byId("master")), stop: stop() }));
byId("board").addEventListener("submit", () => {
  const { height_mm, camera_mm } = fieldsOf(byId("master"));
  send("board", { ...fieldsOf(byId("board")), height_mm, camera_mm });
});
byId("saving").addEventListener("submit", ({ submitter }) => save(submitter?.value === "run"));
byId("stills").onchange = () => send("stills", { separate: byId("stills").checked });
byId("no-line").onclick = () => send("line", { ends: null });
byId("no-region").onclick = () => send("region", { box: null });
byId("run-good").onclick = () => send("run_good", { several: byId("several").checked });
byId("run-bad").onclick = () => send("run_bad");
byId("learn").onclick = () => send("learn");
byId("try").onclick = () => send("try_out", { stop: stop() });
byId("stop").onclick = () => send("cancel");
byId("scrub").oninput = refresh;

onDrag(
  () => ({ where: document.querySelector("[name=tool]:checked").value, part: "box" })[document.body.dataset.step],
  (tool, from, to) => {
    if (tool === "line") send("line", { ends: [from, to] });
    if (tool === "region") send("region", { box: boxOf(from, to) });
    if (tool === "box") send("box", { stop: stop(), box: boxOf(from, to) });
    if (tool === "click" && document.body.dataset.step === "part") send("click", { stop: stop(), x: to[0], y: to[1] });
  },
);
// A busy browser can send `hashchange` after the next click, which the last step's tool would then take.
for (const link of all("nav a")) {
  link.onclick = () => {
    location.hash = link.hash;
    showStep();
  };
}
addEventListener("hashchange", showStep);
showStep();
follow();
