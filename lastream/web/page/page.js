// The live page's loop. It asks for one update after another, and the station answers each request with its next.
import { figuresAndPicture } from "./elements.js";
import { showOffline, showUpdate } from "./show.js";

const STALE_MS = 3000; // after this long with no data, the page says that the station does not answer
const ENDED_STALE_MS = 15000; // the same, once the run has ended
const SLOW_MS = 1000; // after an update that takes longer, the page asks for small pictures
const SMALL_PICTURES_MS = 30000; // and after this long it tries a full one again
const TIMEOUT_MS = 20000;
const RETRY_MS = 1000;
const FRESHNESS_CHECK_MS = 250;

let latest = null; // the figures of the last update
let arrivedAt = Date.now();
let tookMs = 0;
let slowAt = -Infinity; // when an update was last slow
let heardAt = arrivedAt; // when any bytes last came, so that a slow link is not taken for a dead one
let endPause = () => {};

async function fetchUpdate() {
  const isSlow = Date.now() - slowAt < SMALL_PICTURES_MS;
  const response = await fetch(isSlow ? "live?small=1" : "live", { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(response.statusText);
  const noteEachChunk = new TransformStream({
    transform(chunk, controller) {
      heardAt = Date.now();
      controller.enqueue(chunk);
    },
  });
  return figuresAndPicture(new Response(response.body.pipeThrough(noteEachChunk)));
}

function checkFreshness() {
  const allowedMs = latest?.state === "ended" ? ENDED_STALE_MS : STALE_MS + tookMs;
  if (Math.abs(Date.now() - heardAt) > allowedMs) showOffline(latest, arrivedAt - tookMs);
}

async function followStation() {
  for (;;) {
    const askedAt = Date.now();
    // A hidden tab asks for nothing, so that it costs the station nothing.
    const update = document.hidden ? null : await fetchUpdate().catch(() => null);
    if (update) {
      latest = update.figures;
      arrivedAt = Date.now();
      tookMs = arrivedAt - askedAt;
      if (tookMs > SLOW_MS) slowAt = arrivedAt;
      showUpdate(update.figures, update.picture, tookMs > STALE_MS ? tookMs / 1000 : 0);
      update.picture?.close();
    }
    if (!update || latest.state === "ended") await pause();
  }
}

function pause() {
  return new Promise((resolve) => {
    endPause = resolve;
    setTimeout(resolve, RETRY_MS);
  });
}

document.addEventListener("visibilitychange", () => {
  checkFreshness();
  endPause();
});
setInterval(checkFreshness, FRESHNESS_CHECK_MS);
followStation();
