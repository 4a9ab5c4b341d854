// The review page: which episode is open, and what each key and button does to it.

import { $, api, fill, h } from "./dom.js";
import { askBulkCorrection, askCorrection, typedFields } from "./review-corrections.js";
import { showDetails } from "./review-details.js";
import { ask, field, toast } from "./review-dialog.js";
import { List } from "./review-list.js";
import { Player } from "./review-player.js";
import { showMarks, showSubtasks, showTrim } from "./review-plots.js";
import { episodes, label } from "./review-words.js";

const POLL_MS = 2000;
const REVIEWER_KEY = "rigsync-reviewer";

const query = new URLSearchParams(location.search);
const vocabulary = await api("/api/vocabulary");
const { tags } = vocabulary.words;
const list = new List(query, { maxRows: vocabulary.max_rows, onPick: open, attempt });

/** The open episode: its `id` and `address`, and once they have come `episode`, `player` and `isShown`. */
let current = {};
let writes = Promise.resolve();

async function attempt(work) {
  try {
    await work();
  } catch (error) {
    toast(error.message, "bad");
  }
}

async function open(row) {
  current.player?.close();
  const id = row?.episode_id ?? null;
  const own = (current = { id, address: `/api/episodes/${encodeURIComponent(id)}`, finding: -1, problem: row?.problem });
  list.currentId = id;
  list.show();
  history.replaceState(null, "", `?${new URLSearchParams([...list.query, ...(id ? [["episode", id]] : [])])}`);
  $("stage").hidden = $("heading").hidden = true;
  $("details").hidden ||= !row || !!row.problem;
  $("details").inert = true;
  const nothing = list.filters.verdict === "queue" ? "Nothing is waiting for review." : "No episode matches.";
  say(row ? row.problem || "Opening…" : nothing);
  if (!row || row.problem) return;
  const [details, timeline] = await Promise.allSettled([refresh(own), api(`${own.address}/timeline`)]);
  const failure = details.reason ?? timeline.reason;
  if (own === current && !failure) {
    own.player = new Player(own.address, timeline.value);
    await own.player.seek(own.player.stepAt(own.episode.record.trim_s[0] ?? 0));
  }
  if (own !== current) return;
  say(failure?.message);
  $("stage").hidden = !!failure;
  $("details").hidden = !own.episode;
  // Not sooner, or a second tap on a key could judge an episode that nobody saw.
  own.isShown = !!own.episode;
  if (own.isShown) show(own);
}

function say(text) {
  Object.assign($("blank"), { textContent: text ?? "", hidden: !text });
}

async function refresh(own, isPoll = false) {
  const episode = await api(`${own.address}?${new URLSearchParams({ reviewer: list.reviewer })}`);
  // A dialog answers to the episode as it was when it opened.
  if (!(isPoll && $("dialog").open)) adopt(own, episode);
}

function adopt(own, episode) {
  if (episode.revision < own.episode?.revision || JSON.stringify(episode) === JSON.stringify(own.episode)) return;
  own.episode = episode;
  if (own !== current || !own.isShown) return;
  show(own);
  const isRetimed = own.player && JSON.stringify(episode.latencies) !== JSON.stringify(own.player.timeline.latencies);
  if (isRetimed) attempt(() => retime(own));
}

/** A latency that was measured meanwhile moves the steps. The cursor stays on its frame. */
async function retime(own) {
  const timeline = await api(`${own.address}/timeline`);
  if (own !== current) return;
  const old = own.player;
  old.close();
  own.player = new Player(own.address, timeline);
  const shift = (old.timeline.lead_latency_ms - timeline.lead_latency_ms) / 1000;
  await own.player.seek(own.player.stepAt(old.times[old.position] + shift));
  if (own === current) show(own);
}

function show({ episode, player }) {
  const [start, end] = episode.record.trim_s;
  const isKept = (gap) => player.times[gap.end - 1] >= (start ?? 0) && player.times[gap.first] < (end ?? Infinity);
  const handlers = { onFinding: seekFinding, onTag: (tag) => attempt(() => toggleTag(tag)) };
  showDetails(episode, player?.timeline.gaps.filter(isKept) ?? [], tags, handlers);
  $("details").inert = $("heading").hidden = false;
  $("untrim").disabled = start === null && end === null;
  if (!player) return;
  showTrim([start, end]);
  showSubtasks(subtasksOf(episode.record, player), (step) => player.seek(step));
  showMarks(timedFindings(), seekFinding);
}

const timedFindings = () =>
  current.episode.findings.filter((each) => each.start_s !== null).sort((a, b) => a.start_s - b.start_s);

function seekFinding(finding) {
  current.finding = timedFindings().indexOf(finding);
  current.player?.seek(current.player.stepAt(finding.start_s));
}

function nextFinding(by) {
  const findings = timedFindings();
  const index = current.finding < 0 && by < 0 ? -1 : current.finding + by;
  if (findings.length) seekFinding(findings.at(index % findings.length));
}

/** One after the other, so that each starts from the answer to the last. */
function write(own, route, bodyOf) {
  const send = async () => {
    if (!list.reviewer) throw new Error("Verdicts and corrections are signed. Sign in first, at the top right.");
    const body = { seen: own.episode.revision, ...bodyOf(own.episode), reviewer: list.reviewer };
    try {
      adopt(own, await api(`${own.address}/${route}`, body));
    } catch (error) {
      await refresh(own).catch(() => {});
      const cause = error instanceof TypeError ? "The server does not answer." : error.message;
      throw new Error(`The ${route === "verdict" ? "verdict" : "change"} was not saved. ${cause}`);
    }
  };
  const sent = writes.then(send);
  writes = sent.catch(() => {});
  return sent;
}

async function correct(bodyOf, own = current) {
  const lead_latency_ms = own.player?.timeline.lead_latency_ms;
  await write(own, "corrections", (episode) => ({ ...bodyOf(episode), lead_latency_ms }));
  attempt(() => list.load());
}

const toggleTag = (tag) => correct(({ record }) => ({ tags: { [tag]: !record.tags.includes(tag) } }));

/** The step under the cursor is kept: as the first, or as the last. */
function trim(side) {
  const { times, position } = current.player;
  const time = side ? (times[position + 1] ?? null) : position ? times[position] : null;
  return correct(({ record }) => ({ changes: { trim_s: record.trim_s.with(side, time) } }));
}

/** A dataset's own subtasks hold until a reviewer changes them. */
const subtasksInForce = ({ subtasks }, { timeline }) => (subtasks.length ? subtasks : timeline.source_subtasks);

/** Each with the first step at or after its start. */
function subtasksOf(record, { times, timeline }) {
  const subtasks = subtasksInForce(record, { timeline });
  const stepOf = (startNs) => times.findIndex((time) => time >= (startNs - timeline.origin_ns) / 1e9 - 1e-5);
  return subtasks.map((each) => ({ ...each, step: stepOf(each.start_ns) })).filter(({ step }) => step >= 0);
}

function changeSubtasks(own, isDropped, added = []) {
  return correct(({ record }) => {
    const dropped = subtasksOf(record, own.player).filter(isDropped).map((each) => each.start_ns);
    const kept = subtasksInForce(record, own.player).filter((subtask) => !dropped.includes(subtask.start_ns));
    return { changes: { subtasks: [...kept, ...added] } };
  }, own);
}

function markSubtask() {
  const own = current;
  own.player.pause();
  const { position, times, timeline } = own.player;
  const isHere = (each) => each.step === position;
  const old = subtasksOf(own.episode.record, own.player).findLast(isHere)?.text ?? "";
  // A little before the step, since a number here cannot hold a nanosecond.
  const start_ns = Math.round(timeline.origin_ns + (times[position] - 1e-4) * 1e9);
  const text = field("subtask", old, { maxlength: 1000, placeholder: "Empty: the task holds again" });
  ask(`From step ${position + 1} on`, text, "Save", ({ subtask = old }) => changeSubtasks(own, isHere, [{ start_ns, text: subtask }]));
}

function removeSubtask() {
  const active = subtasksOf(current.episode.record, current.player).findLast((each) => each.step <= current.player.position);
  return changeSubtasks(current, (each) => each.step === active?.step);
}

// A dialog saves onto the episode on which it opened, whatever is open by then.
function edit(title, keys) {
  const own = current;
  askCorrection(title, keys, own.episode, vocabulary.words, (changes) => correct(() => ({ changes }), own));
}

function reject() {
  const own = current;
  const why = field("why", "", { maxlength: 2000, placeholder: own.episode.state !== "passed" && own.episode.why });
  ask("Reject this episode", why, "Reject", (typed) => judge(own, { accept: false, why: typed.why }));
}

function accept() {
  const own = current;
  const { rejections, revision } = own.episode;
  if (own.judging) return;
  const others = rejections.filter(({ name }) => name !== list.reviewer);
  if (!others.length) return judge(own, { accept: true });
  const explanation = others.map(({ name, why }) => h("p", {}, `${name} rejected it: ${why || "no reason given"}`));
  // It overrules what the dialog shows, and nothing that came after it opened.
  ask("Overrule a rejection?", explanation, "Accept all the same", () => judge(own, { accept: true, overrule: true, seen: revision }));
  $("dialog").querySelector(".accent").focus();
}

async function judge(own, verdict) {
  const turn = (own.judging = {});
  const done = () => own.judging === turn && (own.judging = null);
  await write(own, "verdict", () => verdict).catch((error) => {
    done();
    throw error;
  });
  const { state, instruction, refusal } = own.episode;
  if (state === "unfit") toast(refusal, "bad");
  else toast(`${label(state)}: ${instruction}`);
  attempt(() => goOn(own).finally(done));
}

/** Not while a dialog is open over the episode. */
async function goOn(own) {
  const next = own === current && (await list.successor());
  while ($("dialog").open) await new Promise((resolve) => $("dialog").addEventListener("close", resolve, { once: true }));
  if (own === current && (next || !list.rows.length)) open(next);
}

function correctSelected() {
  if (!list.selected.size) throw new Error("Nothing is selected. Tick episodes in the list, or press X.");
  askBulkCorrection(list.selected.size, vocabulary, async (body) => {
    if (!list.reviewer) throw new Error("Corrections are signed. Sign in first, at the top right.");
    const { changed } = await api("/api/corrections", { ...body, reviewer: list.reviewer, episode_ids: [...list.selected] });
    toast(`Corrected ${changed} of ${episodes(list.selected.size)}.`);
    list.selected.clear();
    await Promise.all([list.load(), current.episode && refresh(current)]);
  });
}

async function move(by) {
  const row = await list.neighbour(by);
  if (row) open(row);
}

function signIn() {
  const hint = h("p", { class: "muted" }, "This name or id is stored with your verdicts and corrections.");
  const name = field("reviewer", list.reviewer, { required: true, maxlength: 64, pattern: ".*\\S.*" });
  ask("Who is reviewing?", [hint, name], "Start", async ({ reviewer = list.reviewer }) => {
    localStorage.setItem(REVIEWER_KEY, reviewer.trim());
    await start(current.id);
  });
}

function help() {
  const rows = ACTIONS.filter((action) => action.text).flatMap(({ keys, shown = keys, text }) => [
    h("dt", {}, shown.map((key) => h("kbd", {}, key))),
    h("dd", {}, text),
  ]);
  ask("Keys", h("dl", {}, rows));
}

const step = (by) => current.player.seek(current.player.position + by);
const second = () => current.player.timeline.fps;

// `run` gets the index of the key or button. `needs` is the part of `current` that it acts on.
// Only what `repeats` goes on while its key is held: no verdict does.
const ACTIONS = [
  { keys: ["ArrowDown", "ArrowUp", "j", "k"], shown: ["↓", "↑", "j", "k"], text: "Next or previous episode", run: (n) => move(n % 2 ? -1 : 1) },
  { keys: [" "], shown: ["Space"], buttons: ["play"], needs: "player", text: "Play or pause", run: () => current.player.toggle() },
  { keys: ["ArrowLeft", "ArrowRight"], shown: ["←", "→"], buttons: ["back", "forward"], needs: "player", repeats: true, text: "One step", run: (n) => step(n ? 1 : -1) },
  { keys: ["Shift+ArrowLeft", "Shift+ArrowRight"], shown: ["Shift ←", "Shift →"], needs: "player", repeats: true, text: "One second", run: (n) => step(n ? second() : -second()) },
  { keys: ["Home", "End"], needs: "player", text: "First or last step", run: (n) => current.player.seek(n ? Infinity : 0) },
  { keys: ["-", "+", "="], shown: ["-", "+"], needs: "player", text: "Slower or faster", run: (n) => current.player.changeSpeed(n ? 1 : -1) },
  { keys: ["f", "Shift+f"], shown: ["f", "Shift f"], needs: "player", text: "Next or previous finding", run: (n) => nextFinding(n ? -1 : 1) },
  { keys: ["a"], buttons: ["accept"], needs: "isShown", text: "Accept, and go on", run: accept },
  { keys: ["r"], buttons: ["reject"], needs: "isShown", text: "Reject with a reason, and go on", run: reject },
  { keys: ["o"], needs: "isShown", text: "Correct the outcome", run: () => edit("Correct the outcome", ["outcome", "reason"]) },
  { keys: ["i"], needs: "isShown", text: "Correct the task", run: () => edit("Correct the task", ["instruction"]) },
  { keys: ["n"], needs: "isShown", text: "Write a note", run: () => edit("Write a note", ["notes"]) },
  { keys: ["e"], buttons: ["edit"], needs: "isShown", text: "Correct any field", run: () => edit("Correct the record", typedFields(vocabulary.fields)) },
  { keys: tags.map((_, n) => String(n + 1)), needs: "isShown", text: "Add or remove a tag", run: (n) => toggleTag(tags[n]) },
  { keys: ["[", "]"], buttons: ["trim-start", "trim-end"], needs: "player", text: "Keep from, or up to, this step", run: trim },
  { keys: ["u"], buttons: ["untrim"], needs: "isShown", text: "Undo the trim", run: () => correct(() => ({ changes: { trim_s: [null, null] } })) },
  { keys: ["s"], buttons: ["subtask"], needs: "player", text: "Start a subtask at this step, or reword it", run: markSubtask },
  { keys: ["Shift+s"], shown: ["Shift s"], needs: "player", text: "Remove the subtask under the cursor", run: removeSubtask },
  { keys: ["x"], needs: "isShown", text: "Select this episode", run: () => list.toggle(current.id) },
  { keys: ["b"], buttons: ["bulk"], text: "Correct the selected episodes", run: correctSelected },
  { keys: ["?"], buttons: ["help"], text: "This list", run: help },
  { keys: [], buttons: ["reviewer"], run: signIn },
];

const perform = ({ needs, run }, index) => (!needs || current[needs]) && attempt(() => run(index));

for (const action of ACTIONS) {
  action.buttons?.forEach((id, index) => ($(id).onclick = () => perform(action, index)));
}
// A clicked button would keep the focus, and Space would press it again.
document.addEventListener("click", (event) => event.detail && event.target.closest("button, [type=checkbox]")?.blur());
document.addEventListener("keydown", (event) => {
  // Many keyboards make "[" with AltGr or Option.
  const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && (event.metaKey || !/^[[\]]$/.test(event.key));
  const focus = event.target.closest("dialog:not([open])") ? document.body : event.target;
  if ($("dialog").open || isShortcut || focus.matches("select, input:not([type=checkbox])")) return;
  if (event.key === " " && focus.matches("button, input, summary")) return;
  const plain = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const key = event.shiftKey && /^([a-z]|Arrow.*)$/.test(plain) ? `Shift+${plain}` : plain;
  const action = ACTIONS.find(({ keys }) => keys.includes(key));
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || action.repeats) perform(action, action.keys.indexOf(key));
});

async function start(id) {
  list.reviewer = localStorage.getItem(REVIEWER_KEY) ?? "";
  $("reviewer").textContent = list.reviewer || "Sign in";
  await list.load();
  open(id ? { episode_id: id } : (list.rows.find((row) => !row.open_by.length) ?? list.rows[0]));
}

/** New episodes, other reviewers' work and finished checks. A long list is asked for less often. */
async function poll() {
  const startedMs = performance.now();
  try {
    if (!document.hidden) await list.load();
    // A bag that is still being recorded cannot be opened until it ends.
    const own = list.rows.find((row) => row.episode_id === current.id);
    if ((!current.id || (current.problem && !own?.problem)) && list.rows.length) open(own ?? list.rows[0]);
    if (list.trouble) throw new Error(list.trouble);
    $("trouble").hidden = true;
  } catch (error) {
    Object.assign($("trouble"), { textContent: `The list is not up to date. ${error.message}`, hidden: false });
  }
  setTimeout(poll, Math.min(Math.max(POLL_MS, 20 * (performance.now() - startedMs)), 15 * POLL_MS));
}

fill($("links"), Object.entries(vocabulary.links).map(([title, href]) => h("a", { href }, title)));
await attempt(async () => {
  if (!query.size) {
    // The queue comes first, if there is one.
    const reviewer = localStorage.getItem(REVIEWER_KEY) ?? "";
    const { counts } = await api(`/api/episodes?${new URLSearchParams({ reviewer, limit: 1 })}`);
    if (counts.queue) list.filters.verdict = "queue";
  }
  await start(query.get("episode"));
});
if (!list.reviewer) signIn();
setTimeout(poll, POLL_MS);
setInterval(() => current.episode && !document.hidden && refresh(current, true).catch(() => {}), POLL_MS);
