// Puts an update on the page.
import { drawChart } from "./chart.js";
import { byId, element, fill, guarded, put, shape, whole, words } from "./elements.js";
import { showRejects } from "./rejects.js";

const NONE = "–";
const OLD_PICTURE_S = 1.5;
const HEADLINES = {
  starting: "Starting: not counting yet",
  running: "Running",
  still: "Running, but nothing is moving",
  changing: "Changing job: not counting",
  failed: "Run ended with an error: not counting",
  fault: "Fault: still counting",
  blind: "No picture: not counting",
  stopping: "Stopping: not counting",
  ended: "Run ended: not counting",
  offline: "No answer from the station",
};

const [CHANGING, REFUSED] = [1, 3];

const clock = (unixMs) => new Date(unixMs).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
// Rounded down, so that 100 % means every part.
const share = (part, all) => (all ? `${(Math.floor((1000 * part) / all) / 10).toFixed(1)}%` : NONE);

export function show(figures, picture, delayS) {
  const { state, faults, error, job } = figures;
  const causes = Object.entries(faults).map(([name, cause]) => `${name}: ${cause}`);
  if (job.state === REFUSED) causes.push(`Job ${job.asked} was refused. ${job.cause}`);
  if (delayS) causes.push(`The link is slow: this is ${Math.round(delayS)} s old.`);
  if (state === "ended") showState(error ? "failed" : "ended", [error, `Final figures, as of ${clock(Date.now())}.`]);
  else showState(state === "running" && figures.is_still ? "still" : state, [...causes, refusal]);
  if (state === "blind" && !faults.camera) {
    put("state", faults.stuck ? "Stuck: not counting" : "Parts not followed: count in doubt");
  }
  showCounts(figures);
  showPicture(figures, picture);
  showPresent(figures.frame_age_s > OLD_PICTURE_S ? null : figures.now);
  showCharts(figures);
  showRejects(figures);
  showCommands(figures);
  put("source", figures.source);
  const recipe = figures.recipe ? `recipe ${figures.recipe}` : "no recipe";
  put("run", `Run ${figures.run}, ${job.number ? `job ${job.name}, ` : ""}${recipe}`);
}

export function showSilence(latest, sinceMs) {
  const old = latest ? `These figures are from ${clock(sinceMs)}.` : "";
  const cause = latest?.state === "ended" ? `The run ended, and no other has begun. ${latest.error}` : "";
  showState("offline", [`${old} ${cause || "The station may be down, or the network."}`.trim()]);
  showPresent(null);
  put("veil", "Not live");
  put("last-part", "");
}

function showState(state, causes) {
  document.body.dataset.state = state;
  document.title = `${HEADLINES[state]} · lastream`;
  put("state", HEADLINES[state]);
  fill("causes", causes.filter(Boolean), (cause) => element("p", cause));
}

function showCounts({ counted, uncrossed, dropped, verdicts, classes, reasons, triggered, parts, part_age_s, now }) {
  for (const [id, count] of Object.entries({ counted, uncrossed, dropped, ...verdicts })) put(id, whole(count));
  for (const part of document.querySelectorAll(".judged")) part.hidden = !("PASS" in verdicts);
  put("what", triggered ? "Triggers" : "Counted");
  put("last-part", !now ? "" : part_age_s === null ? "no part yet" : `last part ${ago(part_age_s)}`);
  put("yield", share(verdicts.PASS, counted));
  const [passed, recent] = [parts.verdicts.filter((verdict) => verdict === "PASS").length, parts.verdicts.length];
  put("recent-yield", counted > recent && !triggered ? `${share(passed, recent)} of the last ${recent}` : "of those counted");
  showList("classes", classes);
  showList("reasons", reasons.map(([name, count]) => [words(name), count]));
}

function showList(id, counts) {
  byId(id).parentElement.hidden = !counts.length;
  fill(id, counts, ([name, count]) => element("div", element("dt", name), element("dd", whole(count))));
}

function showPicture({ now, frame_age_s, triggered }, picture) {
  const canvas = byId("picture");
  [canvas.width, canvas.height] = [picture?.width ?? 1280, picture?.height ?? 720]; // this also clears it
  if (picture) canvas.getContext("2d").drawImage(picture, 0, 0);
  const old = frame_age_s > OLD_PICTURE_S && !triggered ? `Last picture ${ago(frame_age_s)}` : "";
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
  fill("charts", parts.charts.map((chart) => [chart.quantity, chart.class]), ([quantity]) => {
    return Object.assign(element("figure", element("h2"), shape("svg", {})), { className: quantity });
  });
  for (const [place, chart] of parts.charts.entries()) {
    const [title, svg] = byId("charts").children[place].children;
    const newest = chart.values.findLast((value) => value !== null);
    const name = `${chart.class && `${chart.class}: `}${chart.quantity === "outer_diameter" ? "Outer" : "Inner"} diameter, ${chart.unit}`;
    const last = newest === undefined ? "none measured" : `latest ${newest.toFixed(chart.unit === "mm" ? 3 : 2)}`;
    title.replaceChildren(element("span", name), element("span", last));
    drawChart(svg, chart, recipe);
  }
}

addEventListener("resize", () => charted && showCharts(charted));

function showCommands({ job, jobs, can_trigger }) {
  byId("trigger").hidden = !can_trigger;
  byId("jobs").hidden = !jobs.length;
  fill("jobs", jobs, ([number, name]) => Object.assign(element("option", name), { value: number }));
  if (job.state !== CHANGING && document.activeElement !== byId("jobs")) byId("jobs").value = job.number;
}

let refusal = "";

function command(path) {
  refusal = "";
  guarded(path, { method: "POST" }).catch((error) => (refusal = error.message));
}

byId("trigger").onclick = () => command("trigger");
byId("jobs").onchange = ({ target }) => {
  command(`job/${target.value}`);
  target.blur();
};

function ago(seconds) {
  if (seconds < 2) return "just now";
  return seconds < 120 ? `${Math.floor(seconds)} s ago` : `${whole(Math.floor(seconds / 60))} min ago`;
}
