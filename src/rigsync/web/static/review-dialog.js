// The page's one dialog, and its passing messages.

import { $, fill, h } from "./dom.js";
import { label } from "./review-words.js";

let toastTimer;

export function toast(text, tone = "good") {
  Object.assign($("toast"), { textContent: text, className: tone, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), tone === "good" ? 2500 : 10000);
}

/** `choices` are [value, text] pairs. Without them it is a line of text. */
export function field(name, value, { choices, ...attributes } = {}) {
  const options = choices?.map(([word, text]) => h("option", { value: word }, text));
  const control = h(choices ? "select" : "input", { name, autocomplete: "off", ...attributes }, options);
  control.value = value ?? "";
  return h("label", {}, label(name), control);
}

/** `submit` gets the fields that were changed. If it throws, what was typed stays, with the reason. */
export function ask(title, content, action, submit) {
  const dialog = $("dialog");
  const problem = h("p", { class: "bad", role: "alert" });
  const confirm = submit && h("button", { class: "accent" }, action, " ", h("kbd", {}, "Enter"));
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, submit ? "Cancel" : "Close");
  const form = h("form", {}, h("h3", {}, title), content, problem, h("footer", {}, cancel, confirm));
  const before = new FormData(form);
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.target.tagName !== "SELECT") return;
    event.preventDefault();
    form.requestSubmit();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (confirm.disabled) return;
    confirm.disabled = true;
    try {
      const changed = [...new FormData(form)].filter(([name, value]) => value !== before.get(name));
      await submit(Object.fromEntries(changed));
      if (form.isConnected) dialog.close();
    } catch (error) {
      problem.textContent = error.message;
      confirm.disabled = false;
    }
  });
  fill(dialog, form);
  dialog.showModal();
  document.activeElement.select?.();
}
