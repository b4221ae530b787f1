// Shows an update on the live page. Its `figures` are the JSON that output.py and state.py make.
import { drawChart } from "./chart.js";
import { hideCommands, showCommands } from "./commands.js";
import { byId, element, elementWith, formatCount, inWords, setChildren, setText, svgElement } from "./elements.js";
import { showRejects } from "./rejects.js";

const NO_VALUE = "–";
const OLD_PICTURE_S = 1.5;
const JOB_REFUSED = 3; // JobState.REFUSED
const SHORT_TIME_FORMAT = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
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

let latestCharts = null; // to draw again when the window is resized

// `delayS` is how old a slow link has made this update, or 0.
export function showUpdate(figures, picture, delayS) {
  showStatus(figures, delayS);
  setText("notice", figures.notice);
  showJobAndLot(figures);
  showCounts(figures);
  showSorting(figures);
  showEarlierLots(figures.earlier);
  showTriggerResult(figures.result);
  showPicture(figures, picture);
  showLiveFigures(figures.frame_age_s > OLD_PICTURE_S ? null : figures.now);
  showCharts(figures.parts.charts);
  showRejects(figures);
  showCommands(figures);
  setText("source", figures.source);
  const recipe = figures.recipe ? `recipe ${figures.recipe}` : "no recipe";
  setText("run", `Run ${figures.run}, ${recipe}`);
}

// `latest` is the last update's figures, if there was one, and `madeAtMs` is when the station made it.
export function showOffline(latest, madeAtMs) {
  const age = latest ? `These figures are from ${formatTime(madeAtMs)}.` : "";
  const hasEnded = latest?.state === "ended";
  const cause = hasEnded
    ? `The run ended, and no other has begun. ${latest.error}`
    : "The station or the network may be down.";
  showBanner("offline", [`${age} ${cause}`.trim()]);
  showLiveFigures(null);
  setText("veil", "Not live");
  setText("last-part", "");
  setText("notice", "");
  hideCommands();
}

function showStatus(figures, delayS) {
  const { state, faults, error, job } = figures;
  if (state === "ended") {
    showBanner(error ? "failed" : "ended", [error, `Final figures, as of ${formatTime(Date.now())}.`]);
    return;
  }
  const causes = Object.entries(faults).map(([name, cause]) => (name === "shift_check" ? cause : `${name}: ${cause}`));
  causes.push(adviceOnCheck(figures));
  if (job.state === JOB_REFUSED) causes.push(`Job ${job.asked} was refused. ${job.cause}`);
  if (delayS) causes.push(`The link is slow: these figures are ${Math.round(delayS)} s old.`);
  showBanner(state === "running" && figures.is_still ? "still" : state, causes);
  if (state === "blind" && !faults.camera) {
    setText("state", faults.stuck ? "Stuck: not counting" : "Parts not followed: count in doubt");
  }
}

function showBanner(state, causes) {
  document.body.dataset.state = state;
  document.title = `${HEADLINES[state]} · lastream`;
  setText("state", HEADLINES[state]);
  setChildren("causes", causes.filter(Boolean), (cause) => element("p", cause));
}

function adviceOnCheck({ check, triggered }) {
  const noun = triggered ? "picture" : "part";
  const knownBad = (count) => `${formatCount(count)} known bad ${noun}${count === 1 ? "" : "s"}`;
  if (check.state === "running") {
    return `${knownBad(check.left)} to come, of ${formatCount(check.parts)}. They stay out of the totals.`;
  }
  if (check.state === "due" || check.state === "failed") {
    return `Begin a start-of-shift check, with ${knownBad(check.parts)}.`;
  }
  return "";
}

function showJobAndLot({ job_name, job_id, lot, since_unix_s, is_partial, check }) {
  setText("job-name", job_name);
  setText("job-id", job_id);
  setText("lot", lot || "none");
  setText("since", `${is_partial ? "incomplete, " : ""}since ${formatShortTime(since_unix_s)}`);
  byId("since").classList.toggle("warning", is_partial);
  setText("check", check.state === "passed" ? `Check passed ${formatShortTime(check.passed_unix_s)}` : "");
}

function showEarlierLots(lots) {
  byId("earlier").hidden = !lots.length;
  const cell = (text) => elementWith("td", { title: text }, text);
  setChildren("earlier-rows", lots, (totals) => {
    const job = `${totals.job_name} ${totals.job_id}`.trim();
    const counted = `${totals.is_partial ? "≥ " : ""}${formatCount(totals.counted)}`;
    return element("tr", cell(job), cell(totals.lot || NO_VALUE), cell(counted), cell(formatPercent(totals.yield)));
  });
}

function showTriggerResult(result) {
  byId("result").hidden = !result;
  if (!result) return;
  const isEscape = result.shift_check && result.verdict === "PASS";
  const title = `Trigger ${result.frame}${result.shift_check ? ", in the start-of-shift check" : ""}`;
  byId("result").className = isEscape ? "FAIL" : result.verdict;
  setText("result-verdict", isEscape ? "Bad part passed" : result.verdict);
  setText("result-reasons", inWords((result.reasons ?? "").replaceAll(" ", ", ")));
  setText("result-detail", [title, result.detail].filter(Boolean).join(" · "));
}

function showCounts(figures) {
  const { counted, uncrossed, dropped, verdicts, classes, reasons, triggered } = figures;
  const countsById = { counted, uncrossed, dropped, ...verdicts };
  for (const [id, count] of Object.entries(countsById)) setText(id, formatCount(count));
  for (const panel of document.querySelectorAll(".judged")) panel.hidden = !("PASS" in verdicts);
  setText("what", triggered ? "Triggers" : "Counted");
  setText("last-part", lastPartText(figures));
  setText("yield", formatPercent(figures.yield));
  setText("recent-yield", recentYieldText(figures));
  showCountList("classes", classes);
  showCountList("reasons", reasons.map(([name, count]) => [inWords(name), count]));
}

function lastPartText({ now, part_age_s }) {
  if (!now) return "";
  return part_age_s === null ? "no part yet" : `last part ${formatAge(part_age_s)}`;
}

function recentYieldText({ parts, counted, triggered }) {
  const recent = parts.verdicts.length;
  if (!recent || counted <= recent || triggered) return "of those counted";
  const passed = parts.verdicts.filter((verdict) => verdict === "PASS").length;
  return `${formatPercent(passed / recent)} of last ${recent}`;
}

function showSorting({ lanes, grades, batch }) {
  byId("sorting").hidden = !(lanes.length || grades.length || batch);
  showCountList("lanes", lanes);
  showCountList("grades", grades);
  byId("batch").hidden = !batch;
  if (!batch) return;
  setText("batch-number", `Batch ${formatCount(batch.number)}`);
  setText("batch-parts", `${formatCount(batch.parts)} of ${formatCount(batch.size)}`);
  byId("batch-bar").max = batch.size;
  byId("batch-bar").value = batch.parts;
}

function showCountList(id, counts) {
  byId(id).parentElement.hidden = !counts.length;
  setChildren(id, counts, ([name, count]) => element("div", element("dt", name), element("dd", formatCount(count))));
}

function showPicture(figures, picture) {
  const canvas = byId("picture");
  // Setting its size also clears it.
  canvas.width = picture?.width ?? 1280;
  canvas.height = picture?.height ?? 720;
  if (picture) canvas.getContext("2d").drawImage(picture, 0, 0);
  setText("veil", pictureWarning(figures, picture));
}

// Returns the words that are laid over a picture that is missing or not live.
function pictureWarning({ now, frame_age_s, triggered, result }, picture) {
  if (!picture) return result ? "No picture" : "No picture yet";
  if (frame_age_s > OLD_PICTURE_S && !triggered) return `Last picture ${formatAge(frame_age_s)}`;
  return now ? "" : "Not live";
}

// `live` is null while no frames come.
function showLiveFigures(live) {
  setText("p50", live ? `${live.p50_ms.toFixed(1)} ms` : NO_VALUE);
  setText("p99", live ? `${live.p99_ms.toFixed(1)} ms` : NO_VALUE);
  setText("fps", live?.fps ? live.fps.toFixed(live.fps < 10 ? 1 : 0) : NO_VALUE);
  setText("in-view", live ? formatCount(live.in_view) : NO_VALUE);
}

function showCharts(charts) {
  latestCharts = charts;
  const kinds = charts.map((chart) => [chart.quantity, chart.class]);
  setChildren("charts", kinds, ([quantity]) => {
    return elementWith("figure", { className: quantity }, element("h2"), svgElement("svg", {}));
  });
  for (const [index, chart] of charts.entries()) {
    const [title, svg] = byId("charts").children[index].children;
    const classPrefix = chart.class ? `${chart.class}: ` : "";
    const rim = chart.quantity === "outer_diameter" ? "Outer" : "Inner";
    const newest = chart.values.findLast((value) => value !== null);
    const decimals = chart.unit === "mm" ? 3 : 2;
    title.replaceChildren(
      element("span", `${classPrefix}${rim} diameter, ${chart.unit}`),
      element("span", newest === undefined ? "none measured" : `latest ${newest.toFixed(decimals)}`),
    );
    drawChart(svg, chart);
  }
}

function formatTime(unixMs) {
  return new Date(unixMs).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
}

function formatShortTime(unixS) {
  return new Date(1000 * unixS).toLocaleString([], SHORT_TIME_FORMAT);
}

// Rounds down, so that 100 % means every part. The small term undoes the rounding error of the division.
function formatPercent(share) {
  return share === null ? NO_VALUE : `${(Math.floor(1000 * share + 1e-10) / 10).toFixed(1)}%`;
}

function formatAge(seconds) {
  if (seconds < 2) return "just now";
  return seconds < 120 ? `${Math.floor(seconds)} s ago` : `${formatCount(Math.floor(seconds / 60))} min ago`;
}

addEventListener("resize", () => {
  if (latestCharts) showCharts(latestCharts);
});
