// What a person can ask of the station: a trigger, a job, a lot, a start-of-shift check, and set-up.
import { byId, element, fill, guarded, put } from "./elements.js";

const CHANGING = 1;
const REFUSAL_MS = 10000;
const SET_UP_POLL_MS = 500;
const LIVE_PAGE_MARK = 'data-page="live"';
const SET_UP_WARNING = "Set-up stops the inspection. No part is counted or judged until it is started again.";

let [run, refusalTimer] = [null, null];
let sent = Promise.resolve();

export function showCommands(figures) {
  const { job, jobs } = figures;
  if (figures.run !== run || figures.state === "ended") showRefusal("");
  run = figures.run;
  const isChecking = figures.check.state === "running";
  byId("trigger").hidden = !figures.can_trigger;
  byId("new-lot").hidden = !figures.can_begin_lot;
  byId("begin-check").hidden = !figures.can_check || isChecking;
  byId("cancel-check").hidden = !figures.can_check || !isChecking;
  byId("set-up").hidden = !figures.can_set_up;
  byId("jobs").hidden = !jobs.length;
  put("read-only", figures.why_read_only);
  fill("jobs", jobs, ([number, name]) => Object.assign(element("option", name), { value: number }));
  if (job.state !== CHANGING && document.activeElement !== byId("jobs")) byId("jobs").value = job.number;
}

// The field for the lot stays, as someone may be typing in it.
export function hideCommands() {
  for (const id of ["trigger", "begin-check", "cancel-check", "set-up", "jobs"]) byId(id).hidden = true;
}

function showRefusal(text) {
  put("refusal", text);
  clearTimeout(refusalTimer);
  if (text) refusalTimer = setTimeout(showRefusal, REFUSAL_MS, "");
}

// Gives whether the station took it. Commands go one after another, so that they arrive in order.
function command(path, body) {
  showRefusal("");
  sent = sent.then(() => guarded(path, { method: "POST", body })).then(() => true, (error) => {
    showRefusal(error.status ? error.message : "The station did not answer, so that may not have been done.");
    return false;
  });
  return sent;
}

async function beginLot(event) {
  event.preventDefault();
  const field = byId("lot-name");
  const name = field.value;
  field.value = ""; // at once, as the next scan may follow
  if (!name.trim()) return; // a barcode reader may send Enter twice
  if (!(await command("lot", name)) && !field.value) {
    field.value = name;
    field.select();
  }
}

// A barcode reader types wherever the focus is, and its Enter would press the last button that was used.
function sendKeysToLot({ key, ctrlKey, metaKey }) {
  const isLetter = key?.length === 1 && key !== " " && !ctrlKey && !metaKey;
  if (!isLetter || byId("new-lot").hidden || document.activeElement === byId("lot-name")) return;
  byId("large").close();
  byId("lot-name").focus();
  byId("lot-name").select();
}

async function setUp() {
  if (!confirm(SET_UP_WARNING)) return;
  sessionStorage.removeItem("secret"); // whoever typed it last may have left
  const asking = run;
  if (!(await command("setup"))) return;
  while (run === asking) {
    await new Promise((resolve) => setTimeout(resolve, SET_UP_POLL_MS));
    if (!byId("set-up").hidden) continue; // the run has not ended, and may yet refuse
    const page = await fetch("./").then((answer) => (answer.ok ? answer.text() : "")).catch(() => "");
    if (page && !page.includes(LIVE_PAGE_MARK)) return location.reload();
  }
}

byId("trigger").onclick = () => command("trigger");
byId("begin-check").onclick = () => command("check/begin");
byId("cancel-check").onclick = () => command("check/cancel");
byId("set-up").onclick = setUp;
byId("new-lot").onsubmit = beginLot;
byId("jobs").onchange = ({ target }) => {
  command(`job/${target.value}`);
  target.blur();
};
document.addEventListener("keydown", sendKeysToLot);
