// The rejects of the job and lot in force. The list follows the run until it is held, and then goes back as far as is
// wanted. The page keeps those that it has had, for when the station no longer answers.
import { byId, element, fill, put, words } from "./elements.js";

const PAGE = 24; // that the station gives at once
const MOST_KEPT = 750;

let [run, scope, latest, held] = [null, null, [], null];
let hasEnded = false;
let asked = 0; // so that a late answer does not replace a newer one
const kept = new Map(); // each reject with its card, so that its picture is fetched once

export function showRejects(figures) {
  const now = JSON.stringify([figures.run, figures.job_name, figures.job_id, figures.lot]);
  if (now !== scope) {
    follow();
    kept.clear();
  }
  [run, scope, latest] = [figures.run, now, figures.rejects];
  hasEnded = figures.state === "ended";
  for (const reject of figures.parting_rejects ?? []) keepParting(reject);
  if (!held && (hasEnded || document.activeElement !== byId("reason"))) {
    const reasons = figures.reasons.map(([name]) => name).sort();
    fill("reason", ["", ...reasons], (name) => Object.assign(element("option", words(name) || "All reasons"), { value: name }));
  }
  list(held ?? latest);
}

function keep(reject) {
  const entry = kept.get(reject.id) ?? { reject, card: cardOf(reject) };
  kept.delete(reject.id); // so that the first to go is the one that has not been listed for longest
  kept.set(reject.id, entry);
  if (kept.size > MOST_KEPT + (held?.length ?? 0)) kept.delete(kept.keys().next().value);
  return entry;
}

// One that comes with its picture takes the place of a card that may not have got its own.
function keepParting(reject) {
  if (reject.jpeg && !kept.get(reject.id)?.reject.jpeg) kept.delete(reject.id);
  keep(reject);
}

function list(rejects) {
  const shown = byId("rejects");
  const cards = rejects.map((reject) => keep(reject).card);
  if (cards.length !== shown.children.length || cards.some((card, n) => card !== shown.children[n])) shown.replaceChildren(...cards);
  byId("latest").classList.toggle("held", Boolean(held));
  put("hold", held ? "Follow" : "Hold");
  put("listed", held ? "Held" : "Rejects");
}

function follow() {
  held = null;
  byId("reason").value = "";
  byId("older").hidden = true;
  byId("only-kept").hidden = true;
  asked += 1;
}

async function goBack(isAfresh) {
  asked += 1;
  const turn = asked;
  const before = isAfresh ? [] : held;
  const reason = byId("reason").value;
  held ??= latest;
  const query = new URLSearchParams({ reason, before: before.at(-1)?.number ?? "" });
  const more = hasEnded ? null : await fetch(`rejects?${query}`).then((answer) => answer.json()).catch(() => null);
  if (turn !== asked) return;
  held = more ? [...before, ...more] : keptWith(reason);
  byId("older").hidden = !more || more.length < PAGE;
  byId("only-kept").hidden = Boolean(more);
  list(held);
}

function keptWith(reason) {
  const rejects = [...kept.values()].map(({ reject }) => reject);
  return rejects.filter(({ reasons }) => !reason || reasons.includes(reason)).sort((a, b) => b.number - a.number);
}

function describe(reject) {
  const rim = reject.rim ? `, ${reject.rim} rim` : "";
  const verdict = element("p", element("b", reject.verdict), ` ${reject.reasons.map(words).join(", ")}${rim}`);
  const about = [reject.title, reject.class, new Date(1000 * reject.unix_s).toLocaleTimeString()];
  return element("div", verdict, ...[reject.detail, about.filter(Boolean).join(" · ")].map((line) => element("small", line)));
}

// `small` is the card's own picture, which a large one falls back on.
function pictureOf(reject, size, small) {
  if (!reject.has_picture) return [];
  const src = reject.jpeg ? `data:image/jpeg;base64,${reject.jpeg}` : `rejects/${reject.id}.jpg?run=${run}${size}`;
  const image = Object.assign(new Image(), { alt: reject.title, src });
  image.onerror = () => image.replaceWith(small?.naturalWidth ? copyOf(small) : element("small", "No picture here"));
  return [image];
}

function copyOf(image) {
  const canvas = Object.assign(element("canvas"), { width: image.naturalWidth, height: image.naturalHeight });
  canvas.getContext("2d").drawImage(image, 0, 0);
  return Object.assign(new Image(), { alt: image.alt, src: canvas.toDataURL() });
}

function cardOf(reject) {
  const small = pictureOf(reject, "");
  const card = element("li", element("button", ...small, describe(reject)));
  card.className = reject.verdict;
  card.onclick = () => {
    byId("large").className = reject.verdict;
    byId("large").replaceChildren(...pictureOf(reject, "&large=1", ...small), describe(reject), element("button", "Close"));
    byId("large").showModal();
  };
  return card;
}

byId("hold").onclick = () => {
  if (!held) return goBack(true);
  follow();
  return list(latest);
};
byId("reason").onchange = () => goBack(true);
byId("older").onclick = () => goBack(false);
byId("large").onclick = () => byId("large").close();
