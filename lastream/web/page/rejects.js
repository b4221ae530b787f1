// The list of rejects of the job and lot in force. It shows the latest until the user holds it, and can then be paged
// back. The page caches the rejects that it has shown, for when the station no longer answers.
import { byId, element, elementWith, inWords, setChildren, setText } from "./elements.js";

const PAGE_SIZE = 24; // as in rejects.py
const MAX_CACHED = 750;

let runId = null;
let scope = null; // the run, job and lot that the list is of
let latest = [];
let held = null; // the rejects that are shown while the list is held
let hasEnded = false;
let requestNumber = 0; // so that a late answer does not replace a newer one
const cache = new Map(); // each reject with its card, by id, so that its picture is fetched once

export function showRejects(figures) {
  const newScope = JSON.stringify([figures.run, figures.job_name, figures.job_id, figures.lot]);
  if (newScope !== scope) {
    releaseHold();
    cache.clear();
  }
  runId = figures.run;
  scope = newScope;
  latest = figures.rejects;
  hasEnded = figures.state === "ended";
  for (const reject of figures.final_rejects ?? []) cacheFinal(reject);
  if (!held && (hasEnded || document.activeElement !== byId("reason"))) {
    const reasons = figures.reasons.map(([name]) => name).sort();
    const optionOf = (name) => elementWith("option", { value: name }, inWords(name) || "All reasons");
    setChildren("reason", ["", ...reasons], optionOf);
  }
  showList(held ?? latest);
}

// Returns the reject's card from the cache, which drops the one that was used least recently when it is full.
function cachedCard(reject) {
  const entry = cache.get(reject.id) ?? { reject, card: cardOf(reject) };
  cache.delete(reject.id); // a Map keeps the order of insertion
  cache.set(reject.id, entry);
  if (cache.size > MAX_CACHED + (held?.length ?? 0)) cache.delete(cache.keys().next().value);
  return entry.card;
}

// A reject of the run's last update may have its picture embedded. It then replaces a card whose picture may be lost.
function cacheFinal(reject) {
  if (reject.jpeg && !cache.get(reject.id)?.reject.jpeg) cache.delete(reject.id);
  cachedCard(reject);
}

function showList(rejects) {
  const list = byId("rejects");
  const cards = rejects.map(cachedCard);
  const isSame = cards.length === list.children.length && cards.every((card, index) => card === list.children[index]);
  if (!isSame) list.replaceChildren(...cards);
  byId("latest").classList.toggle("held", Boolean(held));
  setText("hold", held ? "Resume" : "Hold");
  setText("listed", held ? "Held" : "Rejects");
}

function releaseHold() {
  held = null;
  byId("reason").value = "";
  byId("older").hidden = true;
  byId("only-kept").hidden = true;
  requestNumber += 1;
}

// Holds the list, and shows these rejects followed by the page that comes before the last of them.
async function holdAndLoadAfter(newer) {
  requestNumber += 1;
  const thisRequest = requestNumber;
  const reason = byId("reason").value;
  held ??= latest;
  const older = hasEnded ? null : await fetchPage(reason, newer.at(-1)?.number ?? "");
  if (thisRequest !== requestNumber) return;
  held = older ? [...newer, ...older] : cachedWithReason(reason);
  byId("older").hidden = !older || older.length < PAGE_SIZE;
  byId("only-kept").hidden = Boolean(older);
  showList(held);
}

// Resolves to null if the station does not answer.
function fetchPage(reason, before) {
  const query = new URLSearchParams({ reason, before });
  return fetch(`rejects?${query}`).then((response) => response.json()).catch(() => null);
}

function cachedWithReason(reason) {
  const rejects = [...cache.values()].map(({ reject }) => reject);
  return rejects.filter(({ reasons }) => !reason || reasons.includes(reason)).sort((a, b) => b.number - a.number);
}

function captionOf(reject) {
  const rim = reject.rim ? `, ${reject.rim} rim` : "";
  const verdict = element("p", element("b", reject.verdict), ` ${reject.reasons.map(inWords).join(", ")}${rim}`);
  const time = new Date(1000 * reject.unix_s).toLocaleTimeString();
  const identity = [reject.title, reject.class, time].filter(Boolean).join(" · ");
  return element("div", verdict, element("small", reject.detail), element("small", identity));
}

// Returns a list of one image, or of none. If it cannot be loaded, a copy of `fallback` takes its place.
function imagesOf(reject, isLarge, fallback) {
  if (!reject.has_picture) return [];
  const address = `rejects/${reject.id}.jpg?run=${runId}${isLarge ? "&large=1" : ""}`;
  const src = reject.jpeg ? `data:image/jpeg;base64,${reject.jpeg}` : address;
  const image = elementWith("img", { alt: reject.title, src });
  image.onerror = () => {
    image.replaceWith(fallback?.naturalWidth ? copyOf(fallback) : element("small", "No picture here"));
  };
  return [image];
}

// Copies the pixels, as the image's address may no longer answer.
function copyOf(image) {
  const canvas = elementWith("canvas", { width: image.naturalWidth, height: image.naturalHeight });
  canvas.getContext("2d").drawImage(image, 0, 0);
  return elementWith("img", { alt: image.alt, src: canvas.toDataURL() });
}

function cardOf(reject) {
  const thumbnails = imagesOf(reject, false);
  const card = elementWith("li", { className: reject.verdict }, element("button", ...thumbnails, captionOf(reject)));
  card.onclick = () => {
    const dialog = byId("large");
    dialog.className = reject.verdict;
    dialog.replaceChildren(...imagesOf(reject, true, thumbnails[0]), captionOf(reject), element("button", "Close"));
    dialog.showModal();
  };
  return card;
}

byId("hold").onclick = () => {
  if (held) {
    releaseHold();
    showList(latest);
  } else {
    holdAndLoadAfter([]);
  }
};
byId("reason").onchange = () => holdAndLoadAfter([]);
byId("older").onclick = () => holdAndLoadAfter(held);
byId("large").onclick = () => byId("large").close();
