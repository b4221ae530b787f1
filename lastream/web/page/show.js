// Puts an update on the page.
import { drawChart } from "./chart.js";
import { hideCommands, showCommands } from "./commands.js";
import { byId, element, fill, put, shape, whole, words } from "./elements.js";
import { showRejects } from "./rejects.js";

const NONE = "–";
const OLD_PICTURE_S = 1.5;
const HEADLINES = {
  starting: "Starting: not counting yet",
  running: "Running",
  still: "Running, but nothing is moving",
  changing: "Changing job: not counting",
  checking: "Start-of-shift check",
  "check-due": "Not ready: a check is due",
  "check-failed": "Not ready: the check failed",
  failed: "Run ended with an error: not counting",
  fault: "Fault: still counting",
  blind: "No picture: not counting",
  stopping: "Stopping: not counting",
  ended: "Run ended: not counting",
  offline: "No answer from the station",
};

const REFUSED = 3;

const clock = (unixMs) => new Date(unixMs).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
const BRIEF = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
const briefly = (unixS) => new Date(1000 * unixS).toLocaleString([], BRIEF);
// Rounded down, so that 100 % means every part. The small term undoes the rounding of the division.
const percent = (share) => (share === null ? NONE : `${(Math.floor(1000 * share + 1e-10) / 10).toFixed(1)}%`);

export function show(figures, picture, delayS) {
  const { state, faults, error, job } = figures;
  const causes = Object.entries(faults).map(([name, cause]) => (name === "shift_check" ? cause : `${name}: ${cause}`));
  causes.push(adviceOnCheck(figures));
  if (job.state === REFUSED) causes.push(`Job ${job.asked} was refused. ${job.cause}`);
  if (delayS) causes.push(`The link is slow: this is ${Math.round(delayS)} s old.`);
  if (state === "ended") showState(error ? "failed" : "ended", [error, `Final figures, as of ${clock(Date.now())}.`]);
  else showState(state === "running" && figures.is_still ? "still" : state, causes);
  if (state === "blind" && !faults.camera) {
    put("state", faults.stuck ? "Stuck: not counting" : "Parts not followed: count in doubt");
  }
  put("notice", figures.notice);
  showNames(figures);
  showCounts(figures);
  showSorting(figures);
  showEarlier(figures.earlier);
  showResult(figures.result);
  showPicture(figures, picture);
  showPresent(figures.frame_age_s > OLD_PICTURE_S ? null : figures.now);
  showCharts(figures);
  showRejects(figures);
  showCommands(figures);
  put("source", figures.source);
  const recipe = figures.recipe ? `recipe ${figures.recipe}` : "no recipe";
  put("run", `Run ${figures.run}, ${recipe}`);
}

export function showSilence(latest, sinceMs) {
  const old = latest ? `These figures are from ${clock(sinceMs)}.` : "";
  const cause = latest?.state === "ended" ? `The run ended, and no other has begun. ${latest.error}` : "";
  showState("offline", [`${old} ${cause || "The station may be down, or the network."}`.trim()]);
  showPresent(null);
  put("veil", "Not live");
  put("last-part", "");
  put("notice", "");
  hideCommands();
}

function adviceOnCheck({ check, triggered }) {
  const known = (count) => `${whole(count)} known bad ${triggered ? "picture" : "part"}${count === 1 ? "" : "s"}`;
  if (check.state === "running") return `${known(check.left)} to come, of ${whole(check.parts)}. They stay out of the totals.`;
  return ["due", "failed"].includes(check.state) ? `Begin a start-of-shift check, with ${known(check.parts)}.` : "";
}

function showNames({ job_name, job_id, lot, since_unix_s, is_partial, check }) {
  put("job-name", job_name);
  put("job-id", job_id);
  put("lot", lot || "none");
  put("since", `${is_partial ? "incomplete, " : ""}since ${briefly(since_unix_s)}`);
  byId("since").classList.toggle("warning", is_partial);
  put("check", check.state === "passed" ? `Check passed ${briefly(check.passed_unix_s)}` : "");
}

function showEarlier(earlier) {
  byId("earlier").hidden = !earlier.length;
  const cell = (text) => Object.assign(element("td", text), { title: text });
  fill("earlier-rows", earlier, (each) => {
    const job = cell(`${each.job_name} ${each.job_id}`.trim());
    const counted = `${each.is_partial ? "≥ " : ""}${whole(each.counted)}`;
    return element("tr", job, cell(each.lot || NONE), cell(counted), cell(percent(each.yield)));
  });
}

// The latest trigger's.
function showResult(result) {
  byId("result").hidden = !result;
  if (!result) return;
  const isEscape = result.shift_check && result.verdict === "PASS";
  const title = `Trigger ${result.frame}${result.shift_check ? ", of the check" : ""}`;
  byId("result").className = isEscape ? "FAIL" : result.verdict;
  put("result-verdict", isEscape ? "Bad part passed" : result.verdict);
  put("result-reasons", words((result.reasons ?? "").replaceAll(" ", ", ")));
  put("result-detail", [title, result.detail].filter(Boolean).join(" · "));
}

function showState(state, causes) {
  document.body.dataset.state = state;
  document.title = `${HEADLINES[state]} · lastream`;
  put("state", HEADLINES[state]);
  fill("causes", causes.filter(Boolean), (cause) => element("p", cause));
}

function showCounts(figures) {
  const { counted, uncrossed, dropped, verdicts, classes, reasons, triggered, parts, part_age_s, now } = figures;
  for (const [id, count] of Object.entries({ counted, uncrossed, dropped, ...verdicts })) put(id, whole(count));
  for (const part of document.querySelectorAll(".judged")) part.hidden = !("PASS" in verdicts);
  put("what", triggered ? "Triggers" : "Counted");
  put("last-part", !now ? "" : part_age_s === null ? "no part yet" : `last part ${ago(part_age_s)}`);
  put("yield", percent(figures.yield));
  const [passed, recent] = [parts.verdicts.filter((verdict) => verdict === "PASS").length, parts.verdicts.length];
  put("recent-yield", recent && counted > recent && !triggered ? `${percent(passed / recent)} of last ${recent}` : "of those counted");
  showList("classes", classes);
  showList("reasons", reasons.map(([name, count]) => [words(name), count]));
}

function showSorting({ lanes, grades, batch }) {
  byId("sorting").hidden = !(lanes.length || grades.length || batch);
  showList("lanes", lanes);
  showList("grades", grades);
  byId("batch").hidden = !batch;
  if (!batch) return;
  put("batch-number", `Batch ${whole(batch.number)}`);
  put("batch-parts", `${whole(batch.parts)} of ${whole(batch.size)}`);
  Object.assign(byId("batch-bar"), { max: batch.size, value: batch.parts });
}

function showList(id, counts) {
  byId(id).parentElement.hidden = !counts.length;
  fill(id, counts, ([name, count]) => element("div", element("dt", name), element("dd", whole(count))));
}

function showPicture({ now, frame_age_s, triggered, result }, picture) {
  const canvas = byId("picture");
  [canvas.width, canvas.height] = [picture?.width ?? 1280, picture?.height ?? 720]; // this also clears it
  if (picture) canvas.getContext("2d").drawImage(picture, 0, 0);
  const old = frame_age_s > OLD_PICTURE_S && !triggered ? `Last picture ${ago(frame_age_s)}` : "";
  put("veil", picture ? old || (now ? "" : "Not live") : result ? "No picture" : "No picture yet");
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
  const { parts } = figures;
  fill("charts", parts.charts.map((chart) => [chart.quantity, chart.class]), ([quantity]) => {
    return Object.assign(element("figure", element("h2"), shape("svg", {})), { className: quantity });
  });
  for (const [place, chart] of parts.charts.entries()) {
    const [title, svg] = byId("charts").children[place].children;
    const newest = chart.values.findLast((value) => value !== null);
    const name = `${chart.class && `${chart.class}: `}${chart.quantity === "outer_diameter" ? "Outer" : "Inner"} diameter, ${chart.unit}`;
    const last = newest === undefined ? "none measured" : `latest ${newest.toFixed(chart.unit === "mm" ? 3 : 2)}`;
    title.replaceChildren(element("span", name), element("span", last));
    drawChart(svg, chart);
  }
}

addEventListener("resize", () => charted && showCharts(charted));

function ago(seconds) {
  if (seconds < 2) return "just now";
  return seconds < 120 ? `${Math.floor(seconds)} s ago` : `${whole(Math.floor(seconds / 60))} min ago`;
}
