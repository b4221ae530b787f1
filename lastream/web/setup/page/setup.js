// The steps. The station keeps all the work, so this page only shows it and sends changes.
import { byId, element, fill, put } from "./elements.js";
import { onEdit, readFields, sendFields, showFields, unsentField, valueOf } from "./fields.js";
import { showGallery } from "./gallery.js";
import { showLimits } from "./limits.js";
import { boxOf, onDrag, showCounting, showPicture } from "./picture.js";
import { complain, follow, refresh, send, settled } from "./station.js";

let state = null;
let runsWhenSaved = false;

const stop = () => byId("scrub").valueAsNumber;
const all = (selector) => document.querySelectorAll(selector);

function showView(figures, picture) {
  showPicture(figures, picture);
  picture?.close();
  if (figures.stops) Object.assign(byId("scrub"), { max: figures.stops - 1, hidden: figures.stops < 2 });
  put("about", `${state?.source.name ?? ""}${picture ? `, frame ${figures.frame}: ${figures.outlines.length} in view` : ""}`);
  put("progress", figures.busy ? figures.progress || "Working" : "");
  [byId("stop").hidden, byId("steps").disabled] = [!figures.busy, Boolean(figures.busy)];
  if (!figures.meters) return;
  const none = { topic: "No round part to measure", figure: "Focus, clipping and motion are measured on the rims of round parts", advice: "" };
  fill("meters", figures.meters.length ? figures.meters : [none], (meter) => {
    const item = element("li", element("b", meter === none ? meter.topic : `${meter.topic}: ${meter.advice ? "poor" : "good"}`), `${meter.figure}. ${meter.advice}`);
    return Object.assign(item, { className: meter === none ? "" : meter.advice ? "poor" : "good" });
  });
}

function showState(latest) {
  const before = state;
  state = latest;
  const isTriggered = state.counting.mode === "triggered";
  const { is_live, is_folder } = state.source;
  const applies = { live: is_live, folder: is_folder, triggered: isTriggered, belt: !isTriggered && !state.is_stills, snapshots: state.takes_snapshots };
  Object.assign(applies, { judging: state.purpose.judges, counting: !state.purpose.judges });
  for (const part of all(Object.keys(applies).map((name) => `.${name}`).join())) {
    part.hidden = Object.entries(applies).some(([name, holds]) => part.classList.contains(name) && !holds);
  }
  if (!applies.belt) document.querySelector("[value=region]").checked = true;
  byId("stills").checked = state.is_stills;
  showFields(byId("exposure"), state.exposure);
  showFields(byId("mode"), { triggered: isTriggered, expect_parts: state.given_parts });
  byId("mode").elements.expect_parts.placeholder = `as taught${state.counting.expect_parts ? `: ${state.counting.expect_parts}` : ""}`;
  showFields(byId("plc"), { host: state.plc?.host, allow_commands: state.plc?.allow_commands });
  if (!before) showFields(byId("master"), state.master);
  showCounting(state.counting);
  for (const step of ["part", "size", "teach"]) fill(`said-${step}`, state.said[step] ?? [], lineOf);
  for (const pile of all(".pile")) {
    const count = state.piles[pile.dataset.pile];
    pile.querySelector("small").textContent = count ? `${count} picture${count > 1 ? "s" : ""}` : pile.dataset.empty;
    pile.querySelector(".clear").hidden = !count;
  }
  showSize();
  showTeaching();
  showSaving(state.job, before?.job, state.is_stills && !isTriggered);
}

function markStep(step, isDue) {
  document.querySelector(`nav [href="#${step}"]`).classList.toggle("due", Boolean(isDue));
}

// The master's sizes count only once the masters have been measured with them.
function isUnmeasured() {
  return [...byId("master").querySelectorAll("input")].some((field) => valueOf(field).value !== (state.master[field.name] ?? null));
}

function showSize() {
  const isDue = isUnmeasured();
  markStep("size", isDue);
  byId("said-size").hidden = isDue;
  const sizes = Object.values(state.master).filter((size) => size !== null);
  put("unmeasured", isDue && sizes.length ? `The job is still calibrated with ${sizes.join(", ")} mm. Measure the masters again, or type that back.` : "");
}

function showTeaching() {
  const outdated = state.changes.length
    ? `Since the good parts were shown, there was a change to ${state.changes}. Show them again.`
    : state.must_learn ? "The job has not learned from these parts as they are now. Press Learn again." : "";
  put("outdated", outdated);
  for (const step of ["teach", "limits"]) markStep(step, outdated);
  byId("purpose").elements.judges.value = state.purpose.judges ? "yes" : "no";
  byId("several").checked = state.purpose.several;
  byId("learn").hidden = !state.must_learn;
  byId("kept").hidden = !state.own_keys.length;
  byId("all-taught").hidden = !state.is_taught;
  put("own-keys", `Teaching keeps the job's own ${state.own_keys.join(", ")}.${state.is_taught ? " The figures above are for the taught limits, and those of step 6 for the job's." : ""}`);
  showGallery(state.gallery);
  showLimits(state.limits, state.is_taught);
  put("yield", outdated ? `Step 5 must be done again. ${outdated}` : yieldText());
  byId("yield").className = outdated ? "notice" : "";
}

function yieldText() {
  if (state.yield) {
    const { passed, of } = state.yield;
    return `${passed} of the ${of} good parts would pass: ${Math.floor((100 * passed) / of)}\u00a0%. Drag a limit, or type the drawing's.`;
  }
  if (state.limits.length) return "Show good parts in step 5 to see their values here.";
  return state.purpose.judges ? "There are no limits yet. Step 5 teaches them." : "This job only counts, so it has no limits.";
}

function showSaving(job, jobBefore, isStills) {
  const untaught = state.purpose.judges ? " Step 5 teaches it to judge." : "";
  put("summary", job.judges ? "This job counts parts and judges each." : `This job only counts parts, and rejects none.${untaught}`);
  fill("tried", state.trial?.lines ?? [], lineOf);
  fill("rejects", state.trial?.rejects ?? [], ({ verdict, detail, picture }) => {
    const image = picture ? [Object.assign(new Image(), { src: picture, alt: "" })] : [];
    return element("div", ...image, element("p", element("b", verdict), ` ${detail}`));
  });
  const name = byId("saving").elements.name;
  if (job.name !== jobBefore?.name) name.value = job.name;
  name.readOnly = job.is_numbered;
  fill("doubts", state.doubts, (text) => element("li", text));
  byId("doubted").hidden = !state.doubts.length;
  if (state.doubts.length) byId("doubted").scrollIntoView({ block: "nearest" });
  byId("run").hidden = isStills;
  byId("leave").hidden = isStills || !job.has_file;
  put("leave", job.is_saved ? "Run it as it is" : "Drop the changes, and run the saved job");
  const use = `Give it to \`lastream ${isStills ? "inspect" : "run"}\` with --config.`;
  put("saved", job.is_saved ? `Saved as ${job.path}, with the job_id ${job.id}. ${job.is_numbered ? "" : use}` : "");
  put("text", job.text);
}

function lineOf(text) {
  return Object.assign(element("li", text), { className: /Warning|ESCAPE/.test(text) ? "poor" : "" });
}

function showStep() {
  const step = [...all("section")].some((section) => `#${section.dataset.step}` === location.hash) ? location.hash.slice(1) : "picture";
  document.body.dataset.step = step;
  for (const section of all("section")) section.hidden = section.dataset.step !== step;
  for (const link of all("nav a")) link.setAttribute("aria-current", link.hash === `#${step}`);
}

// Struck-out parts are learned from as the user goes on, so that the next steps show the job as it will be saved.
async function goTo(hash) {
  const wasTeaching = document.body.dataset.step === "teach";
  location.hash = hash;
  showStep();
  if (!wasTeaching || !["#limits", "#save"].includes(hash)) return;
  await settled();
  if (state.must_learn) send("learn");
}

// Nothing is saved while a field shows what the job does not have.
async function save(despite) {
  await settled();
  const field = unsentField() ?? (isUnmeasured() ? byId("master").elements.outer_mm : null);
  if (!field) return send("save", { name: byId("saving").elements.name.value, run: runsWhenSaved, despite });
  await goTo(`#${field.closest("section").dataset.step}`);
  field.focus();
  const remedy = field.form.id === "master" ? "Measure the masters with these sizes, or take them back." : "Mend it, and save again.";
  return complain(`Not saved, as the job does not have what is typed in step ${document.querySelector("nav [aria-current=true]").textContent[0]}. ${remedy}`);
}

function submit(form, step, more) {
  const fields = readFields(form);
  if (fields) send(step, { ...fields, ...more });
}

for (const pile of all(".pile")) {
  const name = pile.dataset.pile;
  const chooser = Object.assign(element("input"), { type: "file", multiple: true, accept: "image/*" });
  chooser.onchange = async () => {
    for (const file of [...chooser.files]) {
      if (file.size > state.most_upload_bytes) {
        complain(`Cannot use ${file.name}: a picture may have up to ${state.most_upload_bytes / 1e6} MB.`);
        break;
      }
      if (!(await send(`upload?${new URLSearchParams({ pile: name, name: file.name })}`, file)).isTaken) break;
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
for (const id of ["exposure", "mode", "plc"]) {
  onEdit(byId(id), () => sendFields(byId(id), readFields(byId(id)), (fields) => send(id, fields)));
}
byId("master").oninput = () => state && showSize();
byId("master").onchange = () => readFields(byId("master"), { mayBeEmpty: true });
byId("master").addEventListener("submit", () => submit(byId("master"), "master", { stop: stop() }));
byId("board").addEventListener("submit", () => {
  const master = readFields(byId("master"), { mayBeEmpty: true });
  if (master) submit(byId("board"), "board", { height_mm: master.height_mm, camera_mm: master.camera_mm });
});
byId("purpose").onchange = () => send("purpose", { judges: byId("purpose").elements.judges.value === "yes", several: byId("several").checked });
byId("saving").addEventListener("submit", ({ submitter }) => {
  runsWhenSaved = submitter?.value === "run";
  save([]);
});
byId("anyway").onclick = () => save(state.doubts);
byId("leave").onclick = () => (state.job.is_saved || confirm("Drop the changes that were made here?")) && send("leave");
byId("all-taught").onclick = () => confirm(`Replace the job's own ${state.own_keys.join(", ")}?`) && send("use_taught");
byId("stills").onchange = () => send("stills", { separate: byId("stills").checked });
byId("no-line").onclick = () => send("line", { ends: null });
byId("no-region").onclick = () => send("region", { box: null });
byId("run-good").onclick = () => send("run_good");
byId("run-bad").onclick = () => send("run_bad");
byId("learn").onclick = () => send("learn");
byId("try").onclick = () => send("try_out");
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
for (const link of all("nav a")) link.onclick = () => void goTo(link.hash);
addEventListener("hashchange", showStep);
showStep();
follow(stop, showState, showView);
