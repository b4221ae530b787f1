// Puts an update on the page. Whatever comes from the station is set as text, never as markup.
import { drawChart } from "./chart.js";

const NONE = "–";
const OLD_PICTURE_S = 1.5;
const HEADLINES = {
  starting: "Starting: not counting yet",
  running: "Running",
  fault: "Fault: still counting",
  blind: "No picture: not counting",
  stopping: "Stopping: not counting",
  ended: "Run ended: not counting",
  offline: "No answer from the station",
};

const byId = (id) => document.getElementById(id);
const whole = (number) => number.toLocaleString("en-US");
const words = (name) => name.replaceAll("_", " ");
const clock = (unixMs) => new Date(unixMs).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
// Rounded down, so that 100 % means every part.
const share = (part, all) => (all ? `${(Math.floor((1000 * part) / all) / 10).toFixed(1)}%` : NONE);

export function show(figures, picture) {
  const causes = Object.entries(figures.faults).map(([name, cause]) => `${name}: ${cause}`);
  showState(figures.state, figures.state === "ended" ? [`Final figures, as of ${clock(Date.now())}.`] : causes);
  if (figures.state === "blind" && !figures.faults.camera) {
    put("state", figures.faults.stuck ? "Stuck: not counting" : "Parts not followed: count in doubt");
  }
  showCounts(figures);
  showPicture(figures, picture);
  showPresent(figures.frame_age_s > OLD_PICTURE_S ? null : figures.now);
  showCharts(figures);
  showRejects(figures);
  put("source", figures.source);
  put("run", `Run ${figures.run}${figures.recipe ? `, recipe ${figures.recipe}` : ", no recipe"}`);
}

export function showSilence(sinceMs) {
  const old = sinceMs ? `These figures are from ${clock(sinceMs)}. ` : "";
  showState("offline", [`${old}The station may be down, or the network.`]);
  showPresent(null);
  put("veil", "Not live");
  put("last-part", "");
}

function showState(state, causes) {
  document.body.dataset.state = state;
  document.title = `${HEADLINES[state]} · lastream`;
  put("state", HEADLINES[state]);
  fill("causes", causes, (cause) => element("p", cause));
}

function showCounts({ counted, uncrossed, dropped, verdicts, classes, reasons, recipe, parts, part_age_s, now }) {
  for (const [id, count] of Object.entries({ counted, uncrossed, dropped, ...verdicts })) put(id, whole(count));
  for (const part of document.querySelectorAll(".judged")) part.hidden = !recipe;
  put("last-part", !now ? "" : part_age_s === null ? "no part yet" : `last part ${ago(part_age_s)}`);
  put("yield", share(verdicts.PASS, counted));
  const [passed, recent] = [parts.verdicts.filter((verdict) => verdict === "PASS").length, parts.verdicts.length];
  put("recent-yield", counted > recent ? `${share(passed, recent)} of the last ${recent}` : "of those counted");
  showList("classes", classes);
  showList("reasons", reasons.map(([name, count]) => [words(name), count]));
}

function showList(id, counts) {
  byId(id).parentElement.hidden = !counts.length;
  fill(id, counts, ([name, count]) => element("div", element("dt", name), element("dd", whole(count))));
}

function showPicture({ now, frame_age_s }, picture) {
  const canvas = byId("picture");
  [canvas.width, canvas.height] = [picture?.width ?? 1280, picture?.height ?? 720]; // this also clears it
  if (picture) canvas.getContext("2d").drawImage(picture, 0, 0);
  const old = frame_age_s > OLD_PICTURE_S ? `Last picture ${ago(frame_age_s)}` : "";
  put("veil", picture ? old || (now ? "" : "Not live") : "No picture yet");
}

function showPresent(now) {
  put("p50", now ? `${now.p50_ms.toFixed(1)} ms` : NONE);
  put("p99", now ? `${now.p99_ms.toFixed(1)} ms` : NONE);
  put("fps", now?.fps ? now.fps.toFixed(now.fps < 10 ? 1 : 0) : NONE);
  put("in-view", now ? whole(now.in_view) : NONE);
}

let charted = null;

function showCharts(figures) {
  charted = figures;
  const { parts, recipe } = figures;
  fill("charts", parts.charts.map((chart) => chart.quantity), (quantity) => {
    const figure = element("figure", element("h2"), document.createElementNS("http://www.w3.org/2000/svg", "svg"));
    figure.id = quantity;
    return figure;
  });
  for (const chart of parts.charts) {
    const [title, svg] = byId(chart.quantity).children;
    const newest = chart.values.findLast((value) => value !== null);
    const name = `${chart.quantity === "outer_diameter" ? "Outer" : "Inner"} diameter, ${chart.unit}`;
    const last = newest === undefined ? "none measured" : `latest ${newest.toFixed(chart.unit === "mm" ? 3 : 2)}`;
    title.replaceChildren(element("span", name), element("span", last));
    drawChart(svg, chart, parts, recipe);
  }
}

addEventListener("resize", () => charted && showCharts(charted));

function showRejects({ run, rejects }) {
  // A card is kept for as long as it is listed, so that its picture is fetched once.
  const list = byId("rejects");
  const old = new Map([...list.children].map((card) => [card.dataset.key, card]));
  const cards = rejects.map((reject) => old.get(`${run}-${reject.id}`) ?? rejectCard(run, reject));
  if (cards.length !== old.size || cards[0] !== list.children[0]) list.replaceChildren(...cards);
}

function rejectCard(run, reject) {
  const verdict = element("p", element("b", reject.verdict), ` ${reject.reasons.map(words).join(", ")}`);
  const about = [`Part ${reject.id}`, reject.class, new Date(1000 * reject.unix_s).toLocaleTimeString()];
  const lines = [reject.detail, about.filter(Boolean).join(" · ")].map((line) => element("small", line));
  const card = element("li", element("div", verdict, ...lines));
  if (reject.has_picture) {
    card.prepend(Object.assign(new Image(), { alt: `Part ${reject.id}`, src: `rejects/${reject.id}.jpg?run=${run}` }));
  }
  card.className = reject.verdict;
  card.dataset.key = `${run}-${reject.id}`;
  return card;
}

function ago(seconds) {
  if (seconds < 2) return "just now";
  return seconds < 120 ? `${Math.floor(seconds)} s ago` : `${whole(Math.floor(seconds / 60))} min ago`;
}

function put(id, text) {
  const target = byId(id);
  if (target.textContent !== text) target.textContent = text;
  target.style.setProperty("--letters", text.length); // a long figure shrinks to fit
}

function fill(id, items, make) {
  const [target, content] = [byId(id), JSON.stringify(items)];
  if (target.filledWith !== content) target.replaceChildren(...items.map(make));
  target.filledWith = content;
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}
