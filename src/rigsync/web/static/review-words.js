// How the review page spells things.

import { h } from "./dom.js";

export const STATES = {
  needs_review: "warn",
  passed: "good",
  repaired: "accent",
  excluded: "bad",
  unfit: "bad",
  unchecked: "muted",
  unreadable: "bad",
};

// People call the instruction the task, as the filters and `--task` do.
const LABELS = { instruction: "Task", task_id: "Task id" };

/** "operator_id" becomes "Operator". */
export function label(word) {
  if (Object.hasOwn(LABELS, word)) return LABELS[word];
  const text = word.replace(/_(id|s)$/, "").replaceAll("_", " ");
  return text[0].toUpperCase() + text.slice(1);
}

export const badge = (state) => h("span", { class: `badge ${STATES[state]}` }, label(state));
export const seconds = (time) => `${time.toFixed(2)} s`;
export const count = (number) => number.toLocaleString("en");
export const episodes = (number) => `${count(number)} episode${number === 1 ? "" : "s"}`;
export const isKnown = (value) => ![null, "", "unknown", "none", false].includes(value);

/** UTC, as the days of the filters and of the folders are. */
export const moment = (time) => new Date(time).toISOString().slice(0, 16).replace("T", " ");

/** A field of the record. */
export function spell(key, value) {
  if (key === "trim_s") {
    const [start, end] = value.map((time) => (time === null ? null : seconds(time)));
    return start || end ? `${start ?? "start"} to ${end ?? "end"}` : "none";
  }
  if (key === "subtasks") return value.map((each) => each.text || "the task").join(", ") || "none";
  if (key === "tags") return value.map(label).join(", ") || "none";
  if (key === "outcome" || key === "reason") return label(value);
  return value === true ? "yes" : String(value || "no");
}
