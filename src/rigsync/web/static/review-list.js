// The filters, one page of the episodes that match them, and the selection.

import { $, api, fill, h } from "./dom.js";
import { STATES, badge, count, episodes, isKnown, label, moment } from "./review-words.js";

const PAGE = 50;
const EVERY = { instruction: "All tasks", operator_id: "All operators", rig_id: "All rigs", site_id: "All sites", outcome: "All outcomes", left_out: "In or left out" };
const SPELLINGS = { outcome: label, left_out: (reason) => `Left out: ${label(reason).toLowerCase()}` };

export class List {
  rows = [];
  selected = new Set();
  currentId = null;
  reviewer = "";
  trouble = "";
  #offset = 0;
  #total = 0;
  #requests = 0;
  #latest = null;
  #shown = {};

  /** `onPick(row)` opens an episode. `attempt(work)` runs what may fail. */
  constructor(query, { maxRows, onPick, attempt }) {
    const controls = [...$("filters").elements];
    this.filters = Object.fromEntries(controls.map(({ name }) => [name, query.get(name) ?? ""]));
    this.onPick = onPick;
    // A row of the dashboard, and the filters under which it stood.
    this.origin = [...query].filter(([name]) => name === "row" || name === "where");
    $("origin").hidden = !this.origin.length;
    $("origin").firstElementChild.textContent = this.origin.map(([, value]) => value.replace(/^fate=/, "")).join(", ");
    for (const control of controls) control.value = this.filters[control.name];
    const show = (offset) =>
      attempt(async () => {
        await this.load(offset);
        if (!this.rows.some((row) => row.episode_id === this.currentId)) await onPick(this.rows[0]);
      });
    $("filters").onsubmit = (event) => event.preventDefault();
    $("filters").onchange = ({ target }) => {
      this.filters[target.name] = target.value;
      this.selected.clear();
      if (target.tagName === "SELECT") target.blur(); // or it would keep the arrow keys
      show(0);
    };
    $("previous-page").onclick = () => show(this.#offset - PAGE);
    $("next-page").onclick = () => show(this.#offset + PAGE);
    $("select-all").onchange = ({ target }) => attempt(() => this.#selectAll(target.checked, maxRows));
  }

  get query() {
    return [...this.origin, ...Object.entries(this.filters).filter(([, value]) => value)];
  }

  /** Resolves once the rows are those of the latest call. */
  load(offset = this.#offset) {
    const request = ++this.#requests;
    this.#offset = Math.max(offset, 0);
    this.#latest = this.#ask(this.#offset, PAGE).then((listing) => {
      if (request !== this.#requests) return this.#latest;
      if (this.#offset && !listing.episodes.length) return this.load(Math.floor((listing.total - 1) / PAGE) * PAGE);
      [this.rows, this.#total, this.trouble] = [listing.episodes, listing.total, listing.trouble];
      this.#showFilters(listing);
      this.show();
    });
    return this.#latest;
  }

  /** The row after or before the open one, on another page if need be. */
  async neighbour(by, isWanted = () => true) {
    const index = this.rows.findIndex((row) => row.episode_id === this.currentId);
    const ahead = by > 0 ? this.rows.slice(index + 1) : this.rows.slice(0, index < 0 ? undefined : index).reverse();
    const found = ahead.find(isWanted);
    if (found || $(by > 0 ? "next-page" : "previous-page").disabled) return found;
    await this.load(this.#offset + by * PAGE);
    return (by > 0 ? this.rows : [...this.rows].reverse()).find(isWanted);
  }

  /** The row to go on with, once the open episode is judged and may have left the list. */
  async successor() {
    const index = this.rows.findIndex((row) => row.episode_id === this.currentId);
    const passed = new Set([this.currentId, ...this.rows.slice(0, index + 1).map((row) => row.episode_id)]);
    await this.load();
    const isFree = (row) => row.episode_id !== this.currentId && !row.problem && !row.open_by.length;
    const next = await this.neighbour(1, (row) => isFree(row) && !passed.has(row.episode_id));
    return next ?? this.rows.find((row) => row.queued && isFree(row));
  }

  toggle(id) {
    if (!this.selected.delete(id)) this.selected.add(id);
    this.show();
  }

  show() {
    const [first, total, picked] = [this.#offset, this.#total, this.selected.size];
    $("paging").textContent = total ? `${count(first + 1)}–${count(first + this.rows.length)} of ${count(total)}` : "";
    $("previous-page").disabled = !first;
    $("next-page").disabled = first + PAGE >= total;
    $("selection").textContent = picked ? `${count(picked)} selected` : episodes(total);
    $("select-all").checked = picked > 0;
    $("select-all").indeterminate = picked > 0 && picked < total;
    $("bulk").disabled = !picked;
    const ticked = this.rows.map((row) => this.selected.has(row.episode_id));
    if (this.#hasChanged("rows", [this.rows, ticked, this.currentId])) {
      fill($("rows"), this.rows.map((row) => this.#row(row)));
    }
    if (this.#hasChanged("place", [first, this.currentId])) {
      ($("rows").querySelector("[aria-current]") ?? $("rows").firstChild)?.scrollIntoView({ block: "nearest" });
    }
  }

  #ask(offset, limit) {
    const query = new URLSearchParams([...this.query, ...Object.entries({ offset, limit, reviewer: this.reviewer })]);
    return api(`/api/episodes?${query}`);
  }

  async #selectAll(isOn, maxRows) {
    this.selected.clear();
    try {
      const listing = isOn ? await this.#ask(0, maxRows) : { episodes: [] };
      if (listing.total > maxRows) throw new Error(`At most ${episodes(maxRows)} can be selected. Narrow the filters.`);
      this.selected = new Set(listing.episodes.filter((row) => !row.problem).map((row) => row.episode_id));
    } finally {
      this.show();
    }
  }

  /** Redrawing what has not changed would close an open menu, or swallow a click. */
  #hasChanged(key, content) {
    return this.#shown[key] !== (this.#shown[key] = JSON.stringify(content));
  }

  #showFilters({ counts, choices, is_ranked }) {
    for (const name of ["order", "worst"]) $("filters").elements[name].hidden = !(is_ranked || this.filters[name]);
    const counted = (word, text) => [word, `${text} (${count(counts[word || "all"] ?? 0)})`];
    const menus = { verdict: [counted("", "All verdicts"), ...["queue", ...Object.keys(STATES)].map((w) => counted(w, label(w)))] };
    for (const [name, values] of Object.entries(choices)) {
      const offered = [...new Set([...values, this.filters[name]])].filter(Boolean);
      menus[name] = [["", EVERY[name]], ...offered.map((value) => [value, SPELLINGS[name]?.(value) ?? value])];
    }
    for (const [name, options] of Object.entries(menus)) {
      const menu = $("filters").elements[name];
      if (!this.#hasChanged(name, [options, this.filters[name]])) continue;
      fill(menu, options.map(([value, text]) => h("option", { value }, text)));
      menu.value = this.filters[name];
    }
  }

  #row(row) {
    const id = row.episode_id;
    const onclick = (event) => {
      event.stopPropagation();
      this.toggle(id);
    };
    const hasTask = isKnown(row.instruction);
    const when = row.start_ns ? moment(row.start_ns / 1e6) : row.date;
    // A foreign bag's rig is a made-up one.
    const facts = row.name ? [when, row.operator_id] : [when, row.operator_id, row.rig_id];
    const remarks = [
      ...row.open_by.map((name) => `open: ${name}`),
      row.duration_s && `${row.duration_s.toFixed(0)} s`,
      row.rank && `rank ${row.rank}`,
      row.queued && row.state === "passed" && "sample",
      row.discarded && "discarded",
      row.outcome !== "success" && row.outcome,
      ...row.tags.map((tag) => label(tag).toLowerCase()),
    ];
    const line = (parts) => h("p", { class: "muted one-line" }, parts.filter(isKnown).join(" · "));
    return h(
      "li",
      { "data-id": id, "aria-current": id === this.currentId && "true", onclick: () => this.onPick(row) },
      h("input", { type: "checkbox", "aria-label": "Select", checked: this.selected.has(id), disabled: !!row.problem, onclick }),
      h(
        "div",
        { class: "grow" },
        h("p", { class: "one-line" }, row.problem || (hasTask ? row.instruction : "No task")),
        row.name !== "" && h("p", { class: "muted name" }, row.folder && `${row.folder}/`, row.name),
        line(facts),
        h("div", { class: "state" }, badge(row.state), line(remarks)),
        row.rank_reasons && h("p", { class: "warn one-line", title: row.rank_reasons }, row.rank_reasons),
      ),
    );
  }
}
