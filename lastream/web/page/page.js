// Asks for one update after another. The station answers each request with its next update.
import { figuresAndPicture } from "./elements.js";
import { show, showSilence } from "./show.js";

const STALE_MS = 3000;
const SLOW_MS = 1000; // an update that takes longer has the next ones made smaller
const RECOVERY_MS = 30000; // after which a full one is tried again
const ENDED_MS = 15000; // for which "ended" is enough, before it says that there is no contact
const GIVE_UP_MS = 20000;
const RETRY_MS = 1000;

let latest = null;
let [arrivedAt, tookMs, slowAt] = [Date.now(), 0, -Infinity];
let heardAt = arrivedAt; // when an answer last began or ended, however slowly it comes

async function fetchUpdate() {
  const isSlow = Date.now() - slowAt < RECOVERY_MS;
  const answer = await fetch(isSlow ? "live?small=1" : "live", { signal: AbortSignal.timeout(GIVE_UP_MS) });
  if (!answer.ok) throw new Error(answer.statusText);
  const noting = new TransformStream({
    transform(chunk, onward) {
      heardAt = Date.now();
      onward.enqueue(chunk);
    },
  });
  return figuresAndPicture(new Response(answer.body.pipeThrough(noting)));
}

function checkFreshness() {
  const patience = latest?.state === "ended" ? ENDED_MS : STALE_MS + tookMs;
  if (Math.abs(Date.now() - heardAt) > patience) showSilence(latest, arrivedAt - tookMs);
}

async function follow() {
  for (;;) {
    const asking = Date.now();
    // A hidden tab costs the station nothing.
    const update = document.hidden ? null : await fetchUpdate().catch(() => null);
    if (update) {
      [latest, arrivedAt, tookMs] = [update.figures, Date.now(), Date.now() - asking];
      if (tookMs > SLOW_MS) slowAt = arrivedAt;
      show(update.figures, update.picture, tookMs > STALE_MS ? tookMs / 1000 : 0);
      update.picture?.close();
    }
    if (!update || latest.state === "ended") await pause();
  }
}

let resume = () => {};

function pause() {
  return new Promise((resolve) => {
    resume = resolve;
    setTimeout(resolve, RETRY_MS);
  });
}

document.addEventListener("visibilitychange", () => {
  checkFreshness();
  resume();
});
setInterval(checkFreshness, 250);
follow();
