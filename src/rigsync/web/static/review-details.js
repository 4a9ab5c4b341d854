// What is known of the open episode: its heading, findings, tags, record and history.

import { $, fill, h } from "./dom.js";
import { STATES, badge, isKnown, label, moment, seconds, spell } from "./review-words.js";

const TOLD_ELSEWHERE = ["discarded", "tag", "outcome", "reviewer", "check", "review", "unchecked"];
const SHOWN_ELSEWHERE = ["instruction", "tags", "subtasks"];

export function showDetails(episode, gaps, tags, { onFinding, onTag }) {
  const { record } = episode;
  fill(
    $("heading"),
    h("h3", { class: "one-line", title: record.instruction }, record.instruction),
    badge(episode.state),
    h("span", { class: "grow" }),
    h("span", { class: "muted one-line", title: episode.episode_id }, episode.name || episode.episode_id),
  );
  fill($("cautions"), cautions(episode, gaps).map((text) => h("p", { class: "warn" }, text)));
  fill($("findings"), episode.findings.map((each) => finding(each, onFinding)), status(episode), skipped(episode));
  const tagButton = (tag, index) => {
    const attributes = { "aria-pressed": String(record.tags.includes(tag)), onclick: () => onTag(tag) };
    return h("button", attributes, label(tag), " ", h("kbd", {}, String(index + 1)));
  };
  fill($("tags"), tags.map(tagButton));
  const fields = Object.entries(record).filter(([key, value]) => {
    return key === "outcome" || (!SHOWN_ELSEWHERE.includes(key) && [value].flat().some(isKnown));
  });
  fields.sort(([a], [b]) => (b === "outcome") - (a === "outcome"));
  fill($("record"), fields.flatMap(([key, value]) => [h("dt", {}, label(key)), h("dd", {}, spell(key, value))]));
  fill($("history"), episode.history.map(event).reverse());
}

/** What a verdict alone does not settle. */
function cautions({ record, open_by, is_unfit, left_out, refusal }, gaps) {
  const isUsual = ["success", "unknown"].includes(record.outcome) && !record.tags.length;
  return [
    open_by.length > 0 && `Also open: ${open_by.join(", ")}.`,
    gaps.length > 0 && `Even if accepted, it stays out of datasets until the gap in '${gaps[0].stream}' is trimmed away.`,
    (is_unfit ? !gaps.length : left_out && !TOLD_ELSEWHERE.includes(left_out)) && refusal,
    record.discarded && "It was discarded, so no dataset takes it.",
    !record.discarded && !isUsual && `Datasets take it only when asked for its ${record.tags.length ? "tags" : "outcome"}.`,
  ].filter(Boolean);
}

function finding(found, onFinding) {
  const { check, stream, severity, start_s, end_s, message, remedy } = found;
  const span = start_s !== null && (end_s > start_s + 0.01 ? `${start_s.toFixed(2)}–${seconds(end_s)}` : seconds(start_s));
  return h(
    "button",
    { class: `finding ${severity}`, disabled: !span, onclick: () => onFinding(found) },
    h("b", {}, [label(check), stream, span].filter(Boolean).join(" · ")),
    h("span", { class: "what" }, message),
    h("span", { class: "muted" }, remedy),
  );
}

function status({ checking, check_failure, findings }) {
  if (check_failure) return h("p", { class: "bad" }, `The checks did not run: ${check_failure}`);
  if (checking) return h("p", { class: "muted" }, "Checking…");
  return !findings.length && h("p", { class: "good" }, "The checks found nothing.");
}

function skipped(episode) {
  const lines = Object.entries(episode.skipped).map(([check, why]) => h("p", {}, `${label(check)}: ${why}`));
  return lines.length > 0 && h("details", { class: "muted" }, h("summary", {}, `Skipped checks (${lines.length})`), lines);
}

function event({ time, by, name, standing, why, changes }) {
  const what = standing
    ? [h("b", { class: STATES[standing] }, label(standing)), by === "person" && why ? `: ${why}` : ""]
    : Object.entries(changes ?? {}).map(([key, value]) => h("p", {}, `${label(key)}: ${spell(key, value)}`));
  return h("li", {}, what, h("p", { class: "muted" }, name, time && ` · ${moment(time)}`));
}
