// The commands that a person can give the station: a trigger, a job, a lot, a start-of-shift check, and set-up.
import { byId, elementWith, fetchWithSecret, setChildren, setText } from "./elements.js";

const JOB_CHANGING = 1; // JobState.CHANGING
const REFUSAL_MS = 10000; // a refusal is shown for this long
const SET_UP_POLL_MS = 500;
const LIVE_PAGE_MARK = 'data-page="live"';
const SET_UP_WARNING = "Set-up stops the inspection. No part is counted or judged until it is started again.";
const NO_ANSWER = "The station did not answer, so that may not have been done.";

let runId = null;
let refusalTimer = null;
let lastCommand = Promise.resolve();

export function showCommands(figures) {
  const { job, jobs } = figures;
  if (figures.run !== runId || figures.state === "ended") showRefusal("");
  runId = figures.run;
  const isChecking = figures.check.state === "running";
  byId("trigger").hidden = !figures.can_trigger;
  byId("new-lot").hidden = !figures.can_begin_lot;
  byId("begin-check").hidden = !figures.can_check || isChecking;
  byId("cancel-check").hidden = !figures.can_check || !isChecking;
  byId("set-up").hidden = !figures.can_set_up;
  byId("jobs").hidden = !jobs.length;
  setText("read-only", figures.why_read_only);
  setChildren("jobs", jobs, ([number, name]) => elementWith("option", { value: number }, name));
  if (job.state !== JOB_CHANGING && document.activeElement !== byId("jobs")) byId("jobs").value = job.number;
}

// The field for the lot stays, as someone may be typing in it.
export function hideCommands() {
  for (const id of ["trigger", "begin-check", "cancel-check", "set-up", "jobs"]) byId(id).hidden = true;
}

function showRefusal(text) {
  setText("refusal", text);
  clearTimeout(refusalTimer);
  if (text) refusalTimer = setTimeout(showRefusal, REFUSAL_MS, "");
}

// Resolves to whether the station accepted it. Each command waits for the last, so that they arrive in order.
function sendCommand(path, body) {
  showRefusal("");
  lastCommand = lastCommand.then(async () => {
    try {
      await fetchWithSecret(path, { method: "POST", body });
      return true;
    } catch (error) {
      showRefusal(error.status ? error.message : NO_ANSWER);
      return false;
    }
  });
  return lastCommand;
}

async function beginLot(event) {
  event.preventDefault();
  const field = byId("lot-name");
  const name = field.value;
  field.value = ""; // before the answer, as the next scan may follow
  if (!name.trim()) return; // a barcode reader may send Enter twice
  const isAccepted = await sendCommand("lot", name);
  if (!isAccepted && !field.value) {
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

// Asks the station to go to its set-up, and reloads once that page is served at this address.
async function goToSetUp() {
  if (!confirm(SET_UP_WARNING)) return;
  sessionStorage.removeItem("secret"); // whoever typed it last may have left
  const askedRunId = runId;
  const isAccepted = await sendCommand("setup");
  if (!isAccepted) return;
  while (runId === askedRunId) {
    await new Promise((resolve) => setTimeout(resolve, SET_UP_POLL_MS));
    if (!byId("set-up").hidden) continue; // the run has not ended, and may yet refuse
    const page = await fetch("./").then((response) => (response.ok ? response.text() : "")).catch(() => "");
    if (page && !page.includes(LIVE_PAGE_MARK)) {
      location.reload();
      return;
    }
  }
}

byId("trigger").onclick = () => sendCommand("trigger");
byId("begin-check").onclick = () => sendCommand("check/begin");
byId("cancel-check").onclick = () => sendCommand("check/cancel");
byId("set-up").onclick = goToSetUp;
byId("new-lot").onsubmit = beginLot;
byId("jobs").onchange = ({ target }) => {
  sendCommand(`job/${target.value}`);
  target.blur();
};
document.addEventListener("keydown", sendKeysToLot);
