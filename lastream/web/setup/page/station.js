// Talks to the station: changes go out one at a time, and its picture and state come back.
import { fetchWithSecret, figuresAndPicture, setText } from "./elements.js";

const LIVE_POLL_MS = 150; // while there is a camera, or a step runs
const IDLE_POLL_MS = 1000;
const UNREACHED = "The change did not reach the station. Is lastream still running?";
const NO_ANSWER = "No answer. Is lastream still running? This page keeps trying.";

let state = null; // as the page shows it
let lastChange = Promise.resolve();
let changesSent = 0;
let changesAnswered = 0;
let changesShown = 0; // how many of them `state` includes
let refusal = ""; // why the last change was refused
let needsRefresh = false; // something has changed since the picture was asked for
let endPause = () => {};
const waitingForChanges = [];

// Fetches the picture and the state without waiting for the next poll.
export function refresh() {
  needsRefresh = true;
  endPause();
}

// Shows a problem that the page itself has found, until the next change.
export function showProblem(text) {
  refusal = text;
  setText("problem", text);
}

// Asks the station for a step, after those that were asked for before.
// Resolves to `isAccepted` and, if it was not, `why`.
export function send(step, parameters = {}) {
  changesSent += 1;
  lastChange = lastChange.then(async () => {
    refusal = "";
    try {
      const body = parameters instanceof Blob ? parameters : JSON.stringify(parameters);
      await fetchWithSecret(`api/${step}`, { method: "POST", body });
      return { isAccepted: true };
    } catch (error) {
      refusal = error.status ? error.message : UNREACHED;
      return { isAccepted: false, why: refusal };
    } finally {
      changesAnswered += 1;
      refresh();
    }
  });
  return lastChange;
}

// Resolves when the page shows the outcome of every change so far.
export function allChangesShown() {
  return new Promise((resolve) => {
    waitingForChanges.push(resolve);
    refresh();
  });
}

// Polls the station for good. `sliderStop` returns the slider's position, and the others show what comes back.
export async function followStation(sliderStop, showState, showView) {
  for (;;) {
    let isBusy = false;
    let viewProblem = "";
    needsRefresh = false;
    try {
      const figures = await poll(sliderStop(), showState, showView);
      isBusy = Boolean(figures.busy);
      viewProblem = figures.problem ?? "";
    } catch (error) {
      if (error.status === 404) {
        openLivePage();
        return;
      }
      if (error.status) {
        setText("problem", `${error.message} Reload the page to try again.`);
        return;
      }
      viewProblem = NO_ANSWER;
    }
    const stepProblem = isBusy ? "" : state?.problem;
    setText("problem", refusal || stepProblem || (state?.is_leaving ? "" : viewProblem));
    if (state?.is_leaving) setText("progress", "Starting the run");
    const pollMs = isBusy || state?.source.is_live ? LIVE_POLL_MS : IDLE_POLL_MS;
    await pause(needsRefresh ? 0 : pollMs);
  }
}

// Fetches and shows the picture, and the state if it may have changed. Resolves to the picture's figures.
async function poll(stop, showState, showView) {
  const answeredBefore = changesAnswered;
  const { figures, picture } = await figuresAndPicture(await fetchWithSecret(`api/picture?stop=${stop}`));
  const isOutdated = figures.revision !== state?.revision || changesShown !== answeredBefore;
  if (!state || (isOutdated && !figures.busy)) {
    const response = await fetchWithSecret("api/state");
    const latest = await response.json();
    // A state from before the last change would put an old value back in its field.
    const hasAllChanges = changesSent === answeredBefore;
    if (hasAllChanges || !state) {
      state = latest;
      showState(state);
    }
    if (hasAllChanges) changesShown = answeredBefore;
  }
  showView(figures, picture);
  if (!figures.busy && changesShown === changesSent) {
    for (const resolve of waitingForChanges.splice(0)) resolve();
  }
  return figures;
}

function pause(ms) {
  return new Promise((resolve) => {
    endPause = resolve;
    setTimeout(resolve, ms);
  });
}

// The run has begun, and its page has this address. The secret is forgotten, as the screen may be left to an operator.
function openLivePage() {
  sessionStorage.removeItem("secret");
  location.replace("/");
}
