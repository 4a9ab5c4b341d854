// The dashboard. It draws /api/report, and works out nothing that the terminal would not show.

import { driftChart, hoursChart } from "./dashboard-charts.js";
import { $, api, fill, h } from "./dom.js";

const REFRESH_MS = 60_000;
const DIMENSIONS = ["site", "rig", "operator", "task", "day", "configuration", "protocol"];
const MEASURES = { latency_ms: ["latency", "ms", 10], shift_px: ["movement", "px", 2] };
const form = $("filter");
const sorting = {}; // by table: [column, 1 or -1]
let report, outputColumns, dimension = "site", asked = 0;

const fixed = (digits) => (value) =>
  value?.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }) ?? "–";
const count = fixed(0);
const hours = (value) => fixed(value > 0 && value < 0.1 ? 3 : value < 10 ? 2 : 1)(value);
const percent = (value) => (value == null ? "–" : `${Math.round(value * 100)}%`);
const delay = (min) => (min == null ? "–" : min < 120 ? `${count(min)} min` : `${fixed(1)(min / 60)} h`);
const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text.replaceAll("_", " "));
const note = (text) => h("p", { class: "muted" }, text);
const unbroken = (text) => text.split(/(\d{4}-\d\d-\d\d)/).map((part, n) => (n % 2 ? h("time", {}, part) : part));
const capital = (text) => text[0].toUpperCase() + text.slice(1).replace("\n", " ");
const along = (share) => `${Math.min(share, 1) * 100}%`;

function meter(tone, to, from = 0, mark = null) {
  return h("span", { class: `meter ${tone}` },
    h("i", { style: { left: along(from), width: along(to - from) } }),
    mark != null && h("i", { class: "mark", style: { left: along(mark) } }));
}

const metered = (tone, share) =>
  (share == null ? "–" : h("span", { class: "metered" }, meter(tone, share), percent(share)));
const isNamed = (subject, ...kinds) =>
  report.tables.alerts.some((alert) => alert.subject === subject && kinds.includes(alert.kind));

function filters() {
  const keys = { site: "site=", since: "day>=", until: "day<=" };
  const given = [...new FormData(form)].filter(([, value]) => value);
  return { page: new URLSearchParams(given), api: new URLSearchParams(given.map(([k, v]) => ["where", keys[k] + v])) };
}

function section(id, title, name, body, ...beside) {
  const link = h("a", { href: `/api/report/${name}.csv?${filters().api}` }, "CSV");
  const scrolled = $(id).querySelector(".scroll")?.scrollTop ?? 0;
  fill($(id), h("div", { class: "heading" }, h("h2", {}, title), ...beside, link), body);
  $(id).querySelector(".scroll")?.scrollTo(0, scrolled);
}

/** To the review page, with the episodes that these parts of a row count. */
function episodesAt(parts, where = filters().api) {
  const row = Object.entries(parts).filter(([, value]) => value).map(([key, value]) => ["row", `${key}=${value}`]);
  return `/?${new URLSearchParams([["verdict", ""], ...where, ...row])}`;
}

/** `columns` are [title, key, how to show a value and its row]. A click on a title sorts, and one on a row's name opens `linkOf(row)`, if that is given. */
function table(name, columns, linkOf, ifEmpty) {
  const [by, sign] = sorting[name] ?? [null, 0];
  const rank = (row) => row[by] ?? -Infinity;
  const rows = [...report.tables[name]].sort((a, b) => sign * ((rank(a) > rank(b)) - (rank(a) < rank(b))));
  if (!rows.length) return note(ifEmpty);
  const align = (key) => (typeof rows[0][key] === "string" ? null : "number");
  const head = columns.map(([title, key]) => {
    const onclick = () => {
      sorting[name] = [key, by === key ? -sign : -1];
      show();
    };
    const order = by === key && (sign > 0 ? "ascending" : "descending");
    return h("th", { class: align(key), "aria-sort": order }, h("button", { onclick }, title));
  });
  const body = rows.map((row) =>
    h("tr", {}, columns.map(([, key, as = String], n) =>
      h("td", { class: align(key) }, n || !linkOf ? as(row[key], row) : h("a", { href: linkOf(row) }, as(row[key], row))))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

function showTotals(total) {
  const tile = (label, figure, detail) =>
    h("div", { class: "panel" }, h("span", { class: "label" }, label), h("strong", {}, figure), h("small", {}, detail));
  fill($("totals"),
    tile("Usable hours", hours(total.usable_hours), `of ${hours(total.raw_hours)} recorded`),
    tile("Yield", percent(total.yield), `not counting ${hours(total.pending_hours)} hours that await a verdict`),
    tile("Episodes", count(total.episodes), `${count(total.usable_episodes)} usable, ${fixed(1)(total.size_gb)} GB in all`),
    tile("Review backlog", count(total.review_backlog), `and ${count(total.unchecked)} unchecked`),
    tile("Ingest delay", delay(total.ingest_median_min), `median; 95% within ${delay(total.ingest_p95_min)}`));
}

/** To the episodes that an alert is about, or else to the table that has its figures. */
function alertLink({ kind, subject, message }) {
  if (kind === "unreadable") return "/?verdict=unreadable";
  if (kind === "quota") return "#quotas";
  if (kind === "agreement") return "#reviewers";
  if (kind === "program") return episodesAt({ flag: report.tables.flags.find((row) => message.startsWith(`${row.message} (`)).message });
  if (kind === "length") return episodesAt({ operator: subject, only: "attempts" });
  if (kind === "camera") return episodesAt({ rig: subject.split(" ")[0] });
  return episodesAt({ [kind === "losing" ? "rig" : "site"]: subject });
}

function showAlerts(alerts) {
  const items = alerts.map(({ kind, subject, message }) =>
    h("li", {}, badge(["camera", "losing", "unreadable", "program"].includes(kind) ? "bad" : "warn", kind),
      h("span", {}, h("a", { href: alertLink({ kind, subject, message }) }, subject), ["program", "unreadable"].includes(kind) ? ": " : " ", unbroken(message))));
  const body = items.length ? h("ul", { class: "scroll" }, items) : note("Nothing needs attention.");
  section("alerts", "Needs attention", "alerts", body);
}

function showDays(rows) {
  const dated = rows.filter((row) => row.day !== "unknown");
  const keys = Object.entries({ good: "usable", warn: "awaiting a verdict", lost: "lost" })
    .map(([tone, text]) => h("small", { class: "key" }, h("b", { class: tone }, "■"), text));
  section("days", "Hours by day", "day", dated.length ? hoursChart(dated) : note("No episodes."), keys);
}

function showQuotas(rows) {
  const quotas = rows.map((row) => {
    const tone = { met: "good", behind: "warn", open: "accent" }[row.state];
    const dates = [row.due && `due ${row.due}`, row.expected && `expected ${row.expected}`].filter(Boolean);
    const done = (row.unit === "hours" ? hours : count)(row.done);
    return h("div", { class: "quota" },
      h("p", {}, h("a", { href: episodesAt({ site: row.site, task: row.task, fate: "usable" }, []) }, [row.site, row.task].filter(Boolean).join(", ") || "All"),
        `${done} of ${row.target.toLocaleString("en")} ${row.unit}`),
      meter(tone, row.progress),
      h("p", {}, h("small", {}, dates.join(", ")), h("small", { class: tone }, row.state)));
  });
  const body = quotas.length ? h("div", { class: "scroll" }, quotas) : note("The program sets no quota.");
  section("quotas", "Quotas", "quotas", body);
}

function showGroups() {
  const tabs = DIMENSIONS.map((name) => {
    const onclick = () => {
      dimension = name;
      showGroups();
    };
    return h("button", { onclick, "aria-pressed": String(name === dimension) }, name);
  });
  const named = (name) => h("span", {}, name, " ", dimension === "site" && h("span", {},
    report.program?.held_out.includes(name) && badge("accent", "held out"),
    ["dominates", "lags"].filter((kind) => isNamed(name, kind)).map((kind) => badge("warn", kind))));
  const forms = { count, hours, number: fixed(1), share: percent, minutes: delay, text: (text) => h("small", {}, text) };
  const columns = outputColumns.filter(([, key]) => report.tables[dimension].some((row) => row[key] != null))
    .map(([title, key, form]) => [capital(title), key, key === "yield" ? (share) => metered("good", share) : forms[form]]);
  section("groups", "Output by", dimension, table(dimension, [
    [capital(dimension), dimension, named],
    ...columns,
  ], (row) => episodesAt({ [dimension]: row[dimension] }), "No episodes."), tabs);
}

function showLengths(rows) {
  const longest = Math.max(...rows.map((row) => row.p95_s)) * 1.03;
  const spread = (_, row) =>
    meter(row.flags ? "warn" : "accent", row.p95_s / longest, row.p5_s / longest, row.mean_s / longest);
  section("lengths", "Episode length by operator, in seconds", "lengths", table("lengths", [
    ["Operator", "operator"],
    ["Mean", "mean_s", fixed(1)],
    ["SD", "sd_s", fixed(1)],
    ["p5", "p5_s", fixed(1)],
    ["p5 to p95", "p95_s", spread],
    ["p95", "p95_s", fixed(1)],
    ["CV", "variation", fixed(2)],
    ["To team", "team_ratio", (ratio) => (ratio == null ? "–" : `${fixed(2)(ratio)}×`)],
    ["Flags", "flags", (text) => text.split(", ").filter(Boolean).map((flag) => badge("warn", flag))],
  ], ({ operator }) => episodesAt({ operator, only: "attempts" }), "No episodes."));
}

function showCameras(series, days) {
  const figures = [...series].sort((a, b) => !!b.off_since - !!a.off_since).map((each) => {
    const [what, unit, margin] = MEASURES[each.measure];
    const own = days.filter((row) => ["rig", "camera", "measure"].every((key) => row[key] === each[key]));
    const doubt = each.uncertainty == null ? "" : ` ± ${fixed(1)(each.uncertainty)}`;
    return h("figure", {},
      h("figcaption", {}, h("a", { href: episodesAt({ rig: each.rig }) }, `${each.rig} ${each.camera}`), `${fixed(1)(each.value)}${doubt} ${unit}`),
      h("small", { class: each.off_since && "bad" }, `${what}: ${each.off_since ? `off since ${each.off_since}` : "no drift found"}`),
      driftChart(own, unit, margin));
  });
  const none = "Nothing is measured yet. Latency needs a session of 8 s or more, and movement a board scan.";
  section("cameras", "Camera latency and movement", "camera_days",
    figures.length ? h("div", { class: "series scroll" }, figures) : note(none));
}

function showCheckpoints(rows) {
  const rate = (title, key) => [title, key, (share, row) =>
    (share == null ? "–" : `${percent(share)} (${percent(row[`${key}_low`])} to ${percent(row[`${key}_high`])})`)];
  $("checkpoints").hidden = !rows.length;
  section("checkpoints", "Policies, with 95% intervals", "checkpoints", table("checkpoints", [
    ["Checkpoint", "checkpoint"],
    ["Rollouts", "rollouts", count],
    rate("Success", "success"),
    rate("Unaided", "unaided"),
    rate("Taken over", "intervention"),
  ], (row) => episodesAt({}, [...filters().api, ["where", `checkpoint=${JSON.stringify(row.checkpoint)}`]]), ""));
}

/** Its rows have no links, since a list of the golden episodes would give them away. */
function showAgreement(name, key, title) {
  section(name, title, name, table(name, [
    [capital(key), key],
    ["Golden", "golden", count],
    ["Judged", "judged", count],
    ["Agreement", "agreement", (share, row) => metered(isNamed(row[key], "agreement") ? "warn" : "good", share)],
  ], null, "No golden episode has been judged."));
}

function show() {
  const { program, tables } = report;
  $("title").textContent = program ? `${program.id}, version ${program.version}` : report.store;
  showTotals(report.total);
  showAlerts(tables.alerts);
  showDays(tables.day);
  showQuotas(tables.quotas);
  showGroups();
  showLengths(tables.lengths);
  const most = Math.max(...tables.reasons.map((row) => row.episodes));
  section("reasons", "Why episodes are lost", "reasons", table("reasons", [
    ["Reason", "reason", (text) => h("div", {}, text.replaceAll("_", " "))],
    ["Episodes", "episodes", (n) => h("span", { class: "metered" }, meter("bad", n / most), count(n))],
    ["Hours", "hours", hours],
  ], (row) => episodesAt({ fate: row.reason }), "None is lost."));
  showCheckpoints(tables.checkpoints);
  showCameras(tables.cameras, tables.camera_days);
  showAgreement("reviewers", "reviewer", "Agreement by reviewer");
  showAgreement("golden_sites", "site", "Agreement by site");
  section("flags", "Against the program", "flags", table("flags", [
    ["Flag", "flag", (code) => badge("warn", code)],
    ["Episodes", "episodes", count],
    ["What", "message", (text) => h("small", {}, text)],
  ], (row) => episodesAt({ flag: row.message }), "No episode is flagged."));
}

function offerSites(names, chosen = form.site.value) {
  const all = new Set(["", chosen, ...names]);
  fill(form.site, [...all].sort().map((name) => h("option", { value: name }, name || "All")));
  form.site.value = chosen;
}

async function load() {
  const turn = ++asked;
  history.replaceState(null, "", `?${filters().page}`);
  const answer = await Promise.all([api(`/api/report?${filters().api}`, undefined, { cache: "no-store" }), api("/api/columns")]).catch((error) => error);
  if (turn !== asked) return;
  $("loading").hidden = true;
  $("error").hidden = !(answer instanceof Error);
  $("report").hidden = answer instanceof Error;
  if (answer instanceof Error) return fill($("error"), `There is no report: ${answer.message}`);
  [report, outputColumns] = answer;
  offerSites(report.sites);
  show();
}

/** The figures on the page may be of another filter, or from before a verdict, so they go first. */
function reload() {
  $("report").hidden = $("error").hidden = true;
  $("loading").hidden = false;
  load();
}

const given = new URLSearchParams(location.search);
offerSites([], given.get("site") ?? "");
for (const name of ["since", "until"]) form[name].value = given.get(name) ?? "";
form.addEventListener("change", reload);
addEventListener("pageshow", (event) => event.persisted && reload());
setInterval(() => document.hidden || load(), REFRESH_MS);
load();
