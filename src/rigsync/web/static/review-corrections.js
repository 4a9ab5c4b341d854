// The dialogs that correct one record, or many.

import { h } from "./dom.js";
import { ask, field } from "./review-dialog.js";
import { episodes, label } from "./review-words.js";

const KEEP = ["", "Keep"];

function control(key, value, words, isBulk) {
  const listed = key === "discarded" ? [["false", "No"], ["true", "Yes"]] : words[key] && [...new Set([...words[key], value || words[key][0]])].map((word) => [word, label(word)]);
  if (listed) return field(key, value, { choices: isBulk ? [KEEP, ...listed] : listed });
  return field(key, value, { type: key === "recorded_on" ? "date" : "text", placeholder: isBulk && "Keep" });
}

/** The others have keys of their own. */
export const typedFields = (fields) => fields.filter((key) => !["tags", "trim_s", "subtasks"].includes(key));

export function askCorrection(title, keys, episode, words, save) {
  // Only a bag that does not know its start can be given a date.
  const offered = keys.filter((key) => key !== "recorded_on" || episode.start_ns === null);
  const controls = offered.map((key) => control(key, episode.record[key], words));
  ask(title, controls.length > 2 ? h("div", { class: "fields" }, controls) : controls, "Save", (typed) => {
    // An emptied field goes back to its default.
    return save(Object.fromEntries(Object.entries(typed).map(([key, value]) => [key, value || null])));
  });
}

export function askBulkCorrection(number, { fields, words }, save) {
  const hint = h("p", { class: "muted" }, "Only what you fill in is changed.");
  const controls = [
    ...typedFields(fields).map((key) => control(key, "", words, true)),
    ...words.tags.map((tag) => field(tag, "", { choices: [KEEP, ["true", "Add the tag"], ["false", "Remove the tag"]] })),
  ];
  ask(`Correct ${episodes(number)}`, [hint, h("div", { class: "fields" }, controls)], "Correct", (typed) => {
    const pick = (isTag) => Object.fromEntries(Object.entries(typed).filter(([key]) => words.tags.includes(key) === isTag));
    return save({ changes: pick(false), tags: pick(true) });
  });
}
