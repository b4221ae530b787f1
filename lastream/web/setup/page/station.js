// Talking to the station: changes go out one at a time, and its picture and state come back.
import { figuresAndPicture, guarded, put } from "./elements.js";

const LIVE_MS = 150;
const IDLE_MS = 1000;
const UNREACHED = "The change did not reach the station. Is lastream still running?";

let sending = Promise.resolve();
let [sent, answered, shown] = [0, 0, 0]; // changes so far, and how many of them the page's state includes
let refusal = ""; // of the last change
let isDirty = false; // something has changed since the picture was asked for
let wake = () => {};
let waiting = [];

export function refresh() {
  isDirty = true;
  wake();
}

export function complain(text) {
  refusal = text;
  put("problem", text);
}

// Gives `isTaken`, and otherwise `why` not.
export function send(step, body = {}) {
  sent += 1;
  sending = sending.then(async () => {
    refusal = "";
    try {
      await guarded(`api/${step}`, { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) });
      return { isTaken: true };
    } catch (error) {
      refusal = error.status ? error.message : UNREACHED;
      return { isTaken: false, why: refusal };
    } finally {
      answered += 1;
      refresh();
    }
  });
  return sending;
}

// Waits until the page shows the outcome of every change so far.
export function settled() {
  return new Promise((resolve) => {
    waiting.push(resolve);
    refresh();
  });
}

// The run has begun. The secret is forgotten, as this screen may now be left to an operator.
function openLivePage() {
  sessionStorage.removeItem("secret");
  location.replace("/");
}

export async function follow(stopNow, showState, showView) {
  let state = null;
  for (;;) {
    let [isBusy, trouble] = [false, ""];
    isDirty = false;
    try {
      const asked = answered;
      const { figures, picture } = await figuresAndPicture(await guarded(`api/picture?stop=${stopNow()}`));
      if (!state || (!figures.busy && (figures.revision !== state.revision || shown !== asked))) {
        const latest = await (await guarded("api/state")).json();
        // A state from before the last change would put an old value back in its field.
        if (sent === asked || !state) showState((state = latest));
        if (sent === asked) shown = asked;
      }
      [isBusy, trouble] = [Boolean(figures.busy), figures.problem ?? ""];
      showView(figures, picture);
      if (!isBusy && shown === sent) for (const resolve of waiting.splice(0)) resolve();
    } catch (error) {
      if (error.status === 404) return openLivePage();
      if (error.status) return put("problem", `${error.message} Reload the page to try again.`);
      trouble = "No answer. Is lastream still running? This page keeps trying.";
    }
    put("problem", refusal || (!isBusy && state?.problem) || (state?.is_leaving ? "" : trouble));
    if (state?.is_leaving) put("progress", "Starting the run");
    const waitMs = isDirty ? 0 : isBusy || state?.source.is_live ? LIVE_MS : IDLE_MS;
    await new Promise((resolve) => setTimeout((wake = resolve), waitMs));
  }
}
