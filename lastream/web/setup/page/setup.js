// The steps of the set-up page. The station keeps all the work, so this page only shows it and sends changes.
import { byId, element, elementWith, setChildren, setText } from "./elements.js";
import { onEdit, parseField, readFields, sendFields, showFields, unsentField } from "./fields.js";
import { showGallery } from "./gallery.js";
import { showLimits } from "./limits.js";
import { boxOf, onDrag, showCounting, showPicture } from "./picture.js";
import { allChangesShown, followStation, refresh, send, showProblem } from "./station.js";

const NOTHING_TO_MEASURE = {
  topic: "No round part to measure",
  figure: "Focus, clipping and motion are measured on the rims of round parts",
  advice: "",
};

let state = null; // the JSON that state.py makes
let runsWhenSaved = false;

const all = (selector) => document.querySelectorAll(selector);
const sliderStop = () => byId("scrub").valueAsNumber;
const currentStep = () => document.body.dataset.step;

// Showing the picture

function showView(figures, picture) {
  showPicture(figures, picture);
  picture?.close();
  if (figures.stops) {
    byId("scrub").max = figures.stops - 1;
    byId("scrub").hidden = figures.stops < 2;
  }
  const frame = picture ? `, frame ${figures.frame}: ${figures.outlines.length} in view` : "";
  setText("about", `${state?.source.name ?? ""}${frame}`);
  setText("progress", figures.busy ? figures.progress || "Working" : "");
  byId("stop").hidden = !figures.busy;
  byId("steps").disabled = Boolean(figures.busy);
  if (figures.meters) setChildren("meters", figures.meters.length ? figures.meters : [NOTHING_TO_MEASURE], meterItem);
}

// A meter is one measure of the picture's quality, such as its focus.
function meterItem(meter) {
  const text = `${meter.figure}. ${meter.advice}`;
  if (meter === NOTHING_TO_MEASURE) return element("li", element("b", meter.topic), text);
  const rating = meter.advice ? "poor" : "good";
  return elementWith("li", { className: rating }, element("b", `${meter.topic}: ${rating}`), text);
}

// Showing the state

function showState(latest) {
  const before = state;
  state = latest;
  const isTriggered = state.counting.mode === "triggered";
  showWhatApplies(isTriggered);
  byId("stills").checked = state.is_stills;
  showFields(byId("exposure"), state.exposure);
  showFields(byId("mode"), { triggered: isTriggered, expect_parts: state.given_parts });
  const taughtParts = state.counting.expect_parts;
  byId("mode").elements.expect_parts.placeholder = taughtParts ? `as taught: ${taughtParts}` : "as taught";
  showFields(byId("plc"), { host: state.plc?.host, allow_commands: state.plc?.allow_commands });
  if (!before) showFields(byId("master"), state.master);
  showCounting(state.counting);
  for (const step of ["part", "size", "teach"]) setChildren(`said-${step}`, state.messages[step] ?? [], messageItem);
  showPiles();
  showSize();
  showTeaching();
  showTrial();
  showSaving(state.job, before?.job, state.is_stills && !isTriggered);
}

// An element with one of these classes is shown only while the condition of that name holds.
function showWhatApplies(isTriggered) {
  const conditions = {
    live: state.source.is_live,
    folder: state.source.is_folder,
    triggered: isTriggered,
    belt: !isTriggered && !state.is_stills,
    snapshots: state.takes_snapshots,
    judging: state.purpose.judges,
    counting: !state.purpose.judges,
  };
  const names = Object.keys(conditions);
  for (const control of all(names.map((name) => `.${name}`).join())) {
    control.hidden = names.some((name) => control.classList.contains(name) && !conditions[name]);
  }
  if (!conditions.belt) document.querySelector("[value=region]").checked = true; // only a belt has a line to draw
}

function messageItem(text) {
  return elementWith("li", { className: /Warning|ESCAPE/.test(text) ? "poor" : "" }, text);
}

function showPiles() {
  for (const pile of all(".pile")) {
    const count = state.piles[pile.dataset.pile];
    const noun = count > 1 ? "pictures" : "picture";
    pile.querySelector("small").textContent = count ? `${count} ${noun}` : pile.dataset.empty;
    pile.querySelector(".clear").hidden = !count;
  }
}

function markStepAsDue(step, isDue) {
  document.querySelector(`nav [href="#${step}"]`).classList.toggle("due", isDue);
}

// Typed sizes of the master take effect only once the masters have been measured with them.
function hasUnmeasuredSizes() {
  const fields = [...byId("master").querySelectorAll("input")];
  return fields.some((field) => parseField(field).value !== (state.master[field.name] ?? null));
}

function showSize() {
  const isDue = hasUnmeasuredSizes();
  markStepAsDue("size", isDue);
  byId("said-size").hidden = isDue;
  const sizes = Object.values(state.master).filter((size) => size !== null);
  const notice =
    `The job is still calibrated with ${sizes.join(", ")} mm. ` +
    "Measure the masters again, or type those sizes back in.";
  setText("unmeasured", isDue && sizes.length ? notice : "");
}

function showTeaching() {
  const outdated = whyTeachingIsOutdated();
  setText("outdated", outdated);
  for (const step of ["teach", "limits"]) markStepAsDue(step, Boolean(outdated));
  byId("purpose").elements.judges.value = state.purpose.judges ? "yes" : "no";
  byId("several").checked = state.purpose.several;
  byId("learn").hidden = !state.must_learn;
  byId("kept").hidden = !state.user_keys.length;
  byId("all-taught").hidden = !state.is_taught;
  const caveat = state.is_taught ? " The figures above are for the taught limits. Step 6 shows those for yours." : "";
  setText("own-keys", `Teaching keeps your own settings of ${state.user_keys.join(", ")}.${caveat}`);
  showGallery(state.gallery);
  showLimits(state.limits, state.is_taught);
  setText("yield", outdated ? `Step 5 must be done again. ${outdated}` : yieldText());
  byId("yield").className = outdated ? "notice" : "";
}

function whyTeachingIsOutdated() {
  if (state.changes) return `Since the good parts were shown, there was a change to ${state.changes}. Show them again.`;
  if (state.must_learn) return "The good or bad parts have changed since the job learned from them. Press Learn again.";
  return "";
}

function yieldText() {
  if (state.yield) {
    const { passed, tried } = state.yield;
    const percent = Math.floor((100 * passed) / tried);
    const advice = "Drag a limit, or type the one from the drawing.";
    return `${passed} of the ${tried} good parts would pass: ${percent}\u00a0%. ${advice}`;
  }
  if (state.limits.length) return "Show good parts in step 5 to see their values here.";
  if (state.purpose.judges) return "There are no limits yet. Step 5 teaches them.";
  return "This job only counts, so it has no limits.";
}

function showTrial() {
  setChildren("tried", state.trial?.lines ?? [], messageItem);
  setChildren("rejects", state.trial?.rejects ?? [], ({ verdict, detail, picture }) => {
    const images = picture ? [elementWith("img", { src: picture, alt: "" })] : [];
    return element("div", ...images, element("p", element("b", verdict), ` ${detail}`));
  });
}

// A job for untriggered stills is used by `lastream inspect`, so the page cannot run it.
function showSaving(job, jobBefore, isForInspect) {
  const hint = state.purpose.judges ? " Step 5 teaches it to judge." : "";
  const onlyCounts = `This job only counts parts, and rejects none.${hint}`;
  setText("summary", job.judges ? "This job counts parts and judges each." : onlyCounts);
  const nameField = byId("saving").elements.name;
  if (job.name !== jobBefore?.name) nameField.value = job.name;
  nameField.readOnly = job.is_numbered;
  setChildren("doubts", state.doubts, (text) => element("li", text));
  byId("doubted").hidden = !state.doubts.length;
  if (state.doubts.length) byId("doubted").scrollIntoView({ block: "nearest" });
  byId("run").hidden = isForInspect;
  byId("leave").hidden = isForInspect || !job.has_file;
  setText("leave", job.is_saved ? "Run it as it is" : "Drop the changes, and run the saved job");
  const command = isForInspect ? "inspect" : "run";
  const usage = job.is_numbered ? "" : `Give it to \`lastream ${command}\` with --config.`;
  setText("saved", job.is_saved ? `Saved as ${job.path}, with the job_id ${job.id}. ${usage}` : "");
  setText("text", job.text);
}

// Moving between the steps

function showStep() {
  const sections = [...all("section")];
  const named = location.hash.slice(1);
  const step = sections.some((section) => section.dataset.step === named) ? named : "picture";
  document.body.dataset.step = step;
  for (const section of sections) section.hidden = section.dataset.step !== step;
  for (const link of all("nav a")) link.setAttribute("aria-current", link.hash === `#${step}`);
}

// Going on from teaching learns from any parts that were struck out, so that the next steps show the job as it will
// be saved.
async function goToStep(hash) {
  const wasTeaching = currentStep() === "teach";
  location.hash = hash;
  showStep();
  if (!wasTeaching || !["#limits", "#save"].includes(hash)) return;
  await allChangesShown();
  if (state.must_learn) send("learn");
}

// Sending what the user does

// Saves the job, unless a field shows something that the job does not have. Then it goes to that field instead.
async function save(acceptedDoubts) {
  await allChangesShown();
  const field = unsentField() ?? (hasUnmeasuredSizes() ? byId("master").elements.outer_mm : null);
  if (!field) {
    send("save", { name: byId("saving").elements.name.value, run: runsWhenSaved, despite: acceptedDoubts });
    return;
  }
  await goToStep(`#${field.closest("section").dataset.step}`);
  field.focus();
  const stepNumber = document.querySelector("nav [aria-current=true]").textContent[0];
  const remedy =
    field.form.id === "master"
      ? "Measure the masters with these sizes, or undo the typing."
      : "Correct it, and save again.";
  showProblem(`Not saved, as the job does not have what is typed in step ${stepNumber}. ${remedy}`);
}

// Asks for the step that has the form's id, with the form's values and some more.
function submit(formId, moreValues) {
  const values = readFields(byId(formId));
  if (values) send(formId, { ...values, ...moreValues });
}

// Stops at the first file that is refused.
async function upload(pileName, files) {
  for (const file of files) {
    if (file.size > state.max_upload_bytes) {
      showProblem(`Cannot use ${file.name}: a picture may have up to ${state.max_upload_bytes / 1e6} MB.`);
      return;
    }
    const { isAccepted } = await send(`upload?${new URLSearchParams({ pile: pileName, name: file.name })}`, file);
    if (!isAccepted) return;
  }
}

// A pile is a set of pictures that the user takes or uploads.
function addPileControls(pile) {
  const name = pile.dataset.pile;
  const takeButton = element("button", "Take this picture");
  takeButton.onclick = () => send("take", { pile: name, stop: sliderStop() });
  const chooser = elementWith("input", { type: "file", multiple: true, accept: "image/*" });
  chooser.onchange = async () => {
    await upload(name, [...chooser.files]);
    chooser.value = "";
  };
  const clearButton = elementWith("button", { className: "clear" }, "Clear");
  clearButton.onclick = () => send("clear", { pile: name });
  const chooserLabel = elementWith("label", { className: "file" }, "Add files", chooser);
  pile.append(takeButton, chooserLabel, element("small"), clearButton);
}

function currentTool() {
  if (currentStep() === "where") return document.querySelector("[name=tool]:checked").value;
  return currentStep() === "part" ? "box" : null;
}

function sendDrag(tool, from, to) {
  if (tool === "line") send("line", { ends: [from, to] });
  if (tool === "region") send("region", { box: boxOf(from, to) });
  if (tool === "box") send("box", { stop: sliderStop(), box: boxOf(from, to) });
  if (tool === "click" && currentStep() === "part") send("click", { stop: sliderStop(), x: to[0], y: to[1] });
}

for (const pile of all(".pile")) addPileControls(pile);
for (const form of all("form")) form.onsubmit = (event) => event.preventDefault();
for (const step of ["exposure", "mode", "plc"]) {
  const form = byId(step);
  onEdit(form, () => sendFields(form, readFields(form), (values) => send(step, values)));
}
byId("master").oninput = () => {
  if (state) showSize();
};
byId("master").onchange = () => readFields(byId("master"), { mayBeEmpty: true }); // to show any mistake
byId("master").addEventListener("submit", () => submit("master", { stop: sliderStop() }));
byId("board").addEventListener("submit", () => {
  const master = readFields(byId("master"), { mayBeEmpty: true });
  if (master) submit("board", { height_mm: master.height_mm, camera_mm: master.camera_mm });
});
byId("purpose").onchange = () => {
  const judges = byId("purpose").elements.judges.value === "yes";
  send("purpose", { judges, several: byId("several").checked });
};
byId("saving").addEventListener("submit", ({ submitter }) => {
  runsWhenSaved = submitter?.value === "run";
  save([]);
});
byId("anyway").onclick = () => save(state.doubts);
byId("leave").onclick = () => {
  if (state.job.is_saved || confirm("Drop the changes that were made here?")) send("leave");
};
byId("all-taught").onclick = () => {
  if (confirm(`Replace your own settings of ${state.user_keys.join(", ")} with taught ones?`)) send("use_taught");
};
byId("stills").onchange = () => send("stills", { separate: byId("stills").checked });
byId("no-line").onclick = () => send("line", { ends: null });
byId("no-region").onclick = () => send("region", { box: null });
byId("run-good").onclick = () => send("run_good");
byId("run-bad").onclick = () => send("run_bad");
byId("learn").onclick = () => send("learn");
byId("try").onclick = () => send("try_out");
byId("stop").onclick = () => send("cancel");
byId("scrub").oninput = refresh;
onDrag(currentTool, sendDrag);
// A link changes the step itself. A busy browser can send `hashchange` only after the next click, which would then be
// taken by the last step's tool.
for (const link of all("nav a")) link.addEventListener("click", () => goToStep(link.hash));
addEventListener("hashchange", showStep);

showStep();
followStation(sliderStop, showState, showView);
