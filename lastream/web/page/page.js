// Asks for one update after another. The station answers each request with its next update.
import { show, showSilence } from "./show.js";

const STALE_MS = 3000;
const GIVE_UP_MS = 10000;
const RETRY_MS = 1000;

let latest = null;
// When the shown update was asked for. Its age counts from then, so a slow network cannot make it seem new.
let askedAt = Date.now();

async function fetchUpdate() {
  const answer = await fetch("live", { signal: AbortSignal.timeout(GIVE_UP_MS) });
  if (!answer.ok) throw new Error(answer.statusText);
  const bytes = new Uint8Array(await answer.arrayBuffer());
  const lineEnd = bytes.indexOf(10);
  const jpeg = bytes.subarray(lineEnd + 1);
  return {
    figures: JSON.parse(new TextDecoder().decode(bytes.subarray(0, lineEnd))),
    picture: jpeg.length ? await createImageBitmap(new Blob([jpeg])) : null,
  };
}

function checkFreshness() {
  if (latest?.state !== "ended" && Math.abs(Date.now() - askedAt) > STALE_MS) showSilence(latest && askedAt);
}

async function follow() {
  for (;;) {
    const asking = Date.now();
    // A hidden tab costs the station nothing.
    const update = document.hidden ? null : await fetchUpdate().catch(() => null);
    if (update) {
      show(update.figures, update.picture);
      update.picture?.close();
      [latest, askedAt] = [update.figures, asking];
      checkFreshness();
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
