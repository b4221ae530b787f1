// The list of rejects. It follows the run until it is held, and then goes back as far as is wanted.
import { byId, element, fill, put, words } from "./elements.js";

let [run, latest, held] = [null, [], null];
let asked = 0; // so that a late answer does not replace a newer one

export function showRejects(figures) {
  if (figures.run !== run) follow();
  [run, latest] = [figures.run, figures.rejects];
  if (!held) {
    const reasons = figures.reasons.map(([name]) => name).sort();
    if (document.activeElement !== byId("reason")) {
      fill("reason", ["", ...reasons], (name) => Object.assign(element("option", words(name) || "All reasons"), { value: name }));
    }
    list(latest);
  }
}

function list(rejects) {
  // A card is kept for as long as it is listed, so that its picture is fetched once.
  const shown = byId("rejects");
  const old = new Map([...shown.children].map((card) => [card.dataset.key, card]));
  const cards = rejects.map((reject) => old.get(`${run}-${reject.id}`) ?? cardOf(reject));
  if (cards.length !== old.size || cards.some((card, n) => card !== shown.children[n])) shown.replaceChildren(...cards);
  byId("latest").classList.toggle("held", Boolean(held));
  put("hold", held ? "Follow the run" : "Hold");
  put("listed", held ? "Rejects, held" : "Latest rejects");
}

function follow() {
  [held, byId("reason").value, byId("older").hidden] = [null, "", true];
  asked += 1;
}

async function goBack(isAfresh) {
  const [turn, kept] = [++asked, isAfresh ? [] : held];
  held ??= latest;
  const query = new URLSearchParams({ reason: byId("reason").value, before: kept.at(-1)?.number ?? "" });
  const more = await fetch(`rejects?${query}`).then((answer) => answer.json()).catch(() => null);
  if (turn !== asked) return;
  if (more) held = [...kept, ...more];
  byId("older").hidden = more?.length === 0 || held.at(-1)?.number === 1;
  list(held);
}

function describe(reject) {
  const rim = reject.rim ? `, ${reject.rim} rim` : "";
  const verdict = element("p", element("b", reject.verdict), ` ${reject.reasons.map(words).join(", ")}${rim}`);
  const about = [reject.title, reject.class, new Date(1000 * reject.unix_s).toLocaleTimeString()];
  return element("div", verdict, ...[reject.detail, about.filter(Boolean).join(" · ")].map((line) => element("small", line)));
}

function pictureOf(reject, size) {
  if (!reject.has_picture) return [];
  const image = Object.assign(new Image(), { alt: reject.title, src: `rejects/${reject.id}.jpg?run=${run}${size}` });
  image.onerror = () => image.replaceWith(element("small", "The picture is gone"));
  return [image];
}

function cardOf(reject) {
  const card = element("li", element("button", ...pictureOf(reject, ""), describe(reject)));
  card.className = reject.verdict;
  card.dataset.key = `${run}-${reject.id}`;
  card.onclick = () => {
    byId("large").className = reject.verdict;
    byId("large").replaceChildren(...pictureOf(reject, "&large=1"), describe(reject), element("button", "Close"));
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
