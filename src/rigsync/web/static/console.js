// The console's page: draws the rig's view and passes keys back. The rig decides everything.

import { showCameras } from "./console-cameras.js";
import { allowSound, chime, setSiren } from "./console-sound.js";
import { isPicking, onPicked, takeText, watchPicking } from "./console-typing.js";
import { $, api, fill, h } from "./dom.js";

const GONE_AFTER_MS = 2000;
const GONE = "The rig does not answer. Its recorder may still be running.";
const MAX_PIPS = 100;
const TONES = { start: "accent", next_block: "accent", success: "good", partial: "warn", failure: "bad", disarm: "warn", take_over: "warn" };
const PLACES = { mute: "alarm-controls", undo: "last-controls", subtask: "arm-controls" };
for (const action of ["arm", "disarm", "hand_over", "take_over"]) PLACES[action] = "arm-controls";
const BIG = ["start", "next_block", "success", "partial", "failure", "redo"];
const CHIMES = { recording: [660, 880], saving: [660], block_done: [520, 660, 780] };

let view = null;
let isGone = false;
let sending = Promise.resolve();
let lostKey = ""; // why the operator's last input may not have arrived

/** In order. One that fails is not sent again, when it might mean something else. */
function send(input) {
  const post = async () => {
    if (isGone) throw new Error(GONE);
    await api("/api/input", input, { signal: AbortSignal.timeout(GONE_AFTER_MS) });
  };
  const tell = (text) => {
    if (input.released) return;
    lostKey = text;
    if (!isGone) showAlarms();
  };
  const state = view.phase === "recording" ? " Recording goes on." : "";
  const lost = `${input.key ? `The key "${input.key}"` : "Your pick"} did not reach the rig.${state} Try again.`;
  sending = sending.then(post).then(() => tell(""), () => tell(lost));
}

const drawn = new Map();
/** Redraw a part only if what it shows has changed, so that a click or an open list survives. */
function whenChanged(part, content, draw) {
  const text = JSON.stringify(content);
  if (drawn.get(part) !== text) draw(content);
  drawn.set(part, text);
}

const timeOf = (event) => (performance.timeOrigin + event.timeStamp) / 1000;
const minutes = (s) => `${Math.floor(s / 60)}:${String(s % 60).padStart(2, "0")}`;
const badge = ({ text, tone }) => h("span", { class: `badge ${tone}` }, text);
const items = (texts) => texts.map((text) => h("li", {}, text));

function showNotice(text) {
  Object.assign($("notice"), { textContent: text, hidden: !text });
}

function showAlarm(texts, isSounding) {
  $("alarm").hidden = !texts.length;
  $("alarm").classList.toggle("sounding", isSounding);
  whenChanged("alarms", texts, () => fill($("alarms"), texts.join("\n")));
  setSiren(isSounding);
}

function showAlarms() {
  showAlarm([...view.alarms, lostKey].filter(Boolean), view.sounding || (!!lostKey && view.phase === "recording"));
}

/** What the rig last said may no longer be true. */
function showGone() {
  showAlarm([GONE], view?.phase === "recording" && !isGoneMuted);
  if (view) showStage({ phase: "gone", headline: { text: "No connection", tone: "muted" }, hint: "" });
}

function showStage({ phase, headline, hint, timer_s: timer, timer_limit_s: limit }) {
  document.title = `${view.alarms.length ? "ALARM" : headline.text} · ${view.rig_id}`;
  $("stage").className = `panel ${headline.tone}`;
  $("stage").dataset.phase = phase;
  document.body.dataset.phase = phase;
  whenChanged("headline", headline.text, (text) => fill($("headline"), text));
  fill($("hint"), hint);
  const ofLimit = phase === "recording" && limit != null && h("small", {}, ` / ${minutes(limit)}`);
  fill($("timer"), timer != null && minutes(timer), ofLimit);
  $("time-bar").style.width = limit ? `${(100 * timer) / limit}%` : 0;
  fill($("instruction"), view.instruction || "No task yet");
  fill($("subtask"), view.subtask && `Subtask ${view.subtask}`);
  fill($("success-rule"), view.success_rule && `Success: ${view.success_rule}`);
}

function showBlock([block, size, outcomes]) {
  fill($("block"), `Block ${block}`);
  fill($("progress"), `${outcomes.length} of ${size}`);
  const pips = Math.min(size, MAX_PIPS);
  const tone = (outcome) => outcome && (TONES[outcome] ?? "accent");
  const pip = (_, index) => h("i", { class: tone(outcomes[Math.floor((index * size) / pips)]) });
  $("pips").classList.toggle("dense", pips > 50);
  fill($("pips"), Array.from({ length: pips }, pip));
}

function showLast(last) {
  $("verdict").className = last ? `badge ${last.verdict.tone}` : "";
  fill($("verdict"), last?.verdict.text);
  fill($("last-title"), last?.title ?? "None yet");
  fill($("findings"), items(last?.findings ?? []));
}

function showStreams(streams) {
  const row = (stream) => {
    const timing = stream.timing && h("small", { class: `timing ${stream.timing.tone}` }, stream.timing.text);
    const figures = [stream.rate, stream.skew, badge(stream)];
    return h("tr", {}, h("td", {}, stream.name, timing), figures.map((each) => h("td", { class: "number" }, each)));
  };
  fill($("streams"), streams.map(row));
}

function makePickers(lists) {
  const picker = ([name, options]) => {
    const onchange = ({ target }) => {
      send({ [name]: target.value });
      onPicked(target);
    };
    const choices = options.map(([value, label]) => h("option", { value }, label));
    const attributes = { id: `pick-${name}`, onchange, autocomplete: "off" };
    const field = options.length ? h("select", attributes, choices) : h("input", attributes);
    return h("label", {}, h("span", { class: "label" }, name), field);
  };
  fill($("pickers"), lists.map(picker));
}

function showPickers() {
  const pickers = Object.entries(view.pickers);
  whenChanged("pickers", pickers.map(([name, { options }]) => [name, options]), makePickers);
  for (const [name, { value }] of pickers) {
    const field = $(`pick-${name}`);
    if (!view.can_pick) field.blur();
    field.disabled = !view.can_pick;
    if (field !== document.activeElement) field.value = value;
  }
}

function makeControls(controls) {
  for (const place of ["controls", "reasons", ...Object.values(PLACES)]) fill($(place));
  const rank = ([action]) => BIG.indexOf(action);
  for (const [action, label, keys] of [...controls].sort((a, b) => rank(a) - rank(b))) {
    const key = keys.find((each) => !each.startsWith("button"));
    const onclick = (event) => send({ key: action, time_s: timeOf(event) });
    const attributes = { id: `do-${action}`, class: TONES[action], onclick };
    const place = BIG.includes(action) ? "controls" : (PLACES[action] ?? "reasons");
    $(place).append(h("button", attributes, label, key && h("kbd", {}, key)));
  }
}

function showControls() {
  const controls = Object.entries(view.controls);
  whenChanged("controls", controls.map(([action, { label, keys }]) => [action, label, keys]), makeControls);
  for (const [action, { enabled }] of controls) $(`do-${action}`).disabled = !enabled;
  $("do-undo").hidden = !view.controls.undo.enabled;
  $("do-start").hidden = view.phase === "block_done";
  $("do-next_block").hidden = view.phase !== "block_done";
}

function show(before) {
  fill($("rig"), view.rig_id);
  if (view.phase !== before?.phase) lostKey = "";
  showAlarms();
  showNotice(view.notice);
  showStage(view);
  showPickers();
  showControls();
  whenChanged("block", [view.block, view.block_episodes, view.outcomes], showBlock);
  whenChanged("last", view.last, showLast);
  whenChanged("streams", view.streams, showStreams);
  whenChanged("lights", view.lights, (lights) => fill($("lights"), lights.map(badge)));
  whenChanged("warnings", view.warnings, (texts) => fill($("warnings"), items(texts)));
  whenChanged("cameras", [view.cameras, view.preview_hz], (all) => showCameras($("cameras"), ...all));
  if (!before) return;
  if (view.last?.verdict.tone === "bad" && before.last?.verdict.tone !== "bad") chime(330, 250, 200);
  else if (view.phase !== before.phase) chime(...(CHIMES[view.phase] ?? []));
}

function onKey(event) {
  if (!view || event.ctrlKey || event.altKey || event.metaKey) return;
  const key = event.key === " " ? "space" : event.key.toLowerCase().replace("arrow", "");
  if (isPicking()) {
    const isDisarm = !!view.controls.disarm?.keys.includes(key);
    if (event.type === "keydown") takeText(event, isDisarm, () => send({ key: "disarm" }));
    return;
  }
  if (!Object.values(view.controls).some(({ keys }) => keys.includes(key))) return;
  event.preventDefault(); // or it would also work whatever has the focus
  if (!event.repeat) send({ key, released: event.type === "keyup", time_s: timeOf(event) });
}

async function follow() {
  let [serial, heardMs] = [0, performance.now()];
  for (;;) {
    const signal = AbortSignal.timeout(GONE_AFTER_MS);
    const reply = await api(`/api/view?after=${serial}`, undefined, { signal }).catch(() => null);
    if (reply?.view && reply.serial !== serial) {
      const before = view;
      [view, serial, heardMs, isGone] = [reply.view, reply.serial, performance.now(), false];
      show(before);
    } else {
      isGone = performance.now() - heardMs > GONE_AFTER_MS;
      if (isGone) showGone();
      await new Promise((resolve) => setTimeout(resolve, 200));
    }
    isGoneMuted &&= isGone;
    document.body.classList.toggle("gone", isGone);
  }
}

// The rig cannot be asked to mute the alarm that says it is gone, so any key or click does.
let isGoneMuted = false;
for (const type of ["keydown", "pointerdown"]) addEventListener(type, () => (isGoneMuted = isGone));
for (const type of ["keydown", "keyup"]) addEventListener(type, onKey, true);
watchPicking($("pickers"), (isOn) => ($("picking").hidden = !isOn));
allowSound((isAllowed) => ($("sound").hidden = isAllowed));
follow();
