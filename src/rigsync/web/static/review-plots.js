// The tracks under the images: ruler, findings and plots on one time axis, with one cursor.

import { $, fill, h } from "./dom.js";
import { label } from "./review-words.js";

const COLOURS = ["#62a8ff", "#f2bd55", "#4cd08d", "#ff8f8f", "#c59bff", "#55d4e0", "#ff9f5a", "#f58ad0"];
const MARGIN_PX = 5;
const MARK_ROW_PX = 21;

let times = [];
let plots = [];
const resizes = new ResizeObserver(() => plots.forEach(draw));

const duration = () => times.at(-1) - times[0] || 1;
const share = (time) => Math.min(Math.max((time - times[0]) / duration(), 0), 1);
const percent = (part) => `${100 * part}%`;

/** The time under a pointer. */
export function timeAt(event) {
  const box = $("tracks").getBoundingClientRect();
  return times[0] + ((event.clientX - box.left) / box.width) * duration();
}

export function showTracks(timeline) {
  times = timeline.times_s;
  plots = timeline.plots.map(makePlot);
  fill($("plots"), plots.map((plot) => plot.element));
  fill($("ruler"), ticks().map((time) => h("span", { style: { left: percent(share(time)) } }, `${time} s`)));
  resizes.disconnect();
  plots.forEach((plot) => resizes.observe(plot.canvas));
}

/** The image takes a pass over every frame, so it is fetched only when it is opened. */
export function showTiming(latencies, address) {
  const [summary, image] = $("timing").children;
  const figures = Object.entries(latencies).map(([name, text]) => `${name}: ${text}`);
  summary.textContent = summary.title = `Latency of ${figures.join("; ")}`;
  Object.assign($("timing"), { hidden: !figures.length, open: false });
  image.removeAttribute("src");
  $("timing").ontoggle = () => $("timing").open && (image.src = address);
}

export function showCursor(step) {
  $("cursor").style.left = percent(share(times[step]));
  for (const { entries, digits } of plots) {
    for (const { lines, output } of entries) {
      output.value = lines[0].values[step]?.toFixed(digits) ?? "–";
    }
  }
}

export function showTrim([start, end]) {
  $("cut-start").hidden = start === null;
  $("cut-end").hidden = end === null;
  $("cut-start").style.width = percent(share(start));
  $("cut-end").style.width = percent(1 - share(end));
}

export function showMarks(findings, onPick) {
  const rowEnds = [];
  const marks = findings.map((finding) => {
    const [from, to] = [share(finding.start_s), share(finding.end_s ?? finding.start_s)];
    const free = rowEnds.findIndex((end) => end < from);
    const row = free < 0 ? rowEnds.length : free;
    rowEnds[row] = Math.max(rowEnds[row] ?? 0, to, from + 0.012);
    const style = {
      left: `min(${percent(from)}, 100% - 8px)`,
      width: percent(to - from),
      top: `${3 + row * MARK_ROW_PX}px`,
    };
    const name = [label(finding.check), finding.stream].filter(Boolean).join(" · ");
    const title = `${name}: ${finding.message}`;
    const attributes = { class: finding.severity, style, title, "aria-label": name, onclick: () => onPick(finding) };
    return h("button", attributes, to - from > 0.06 && h("span", {}, name));
  });
  $("marks").style.height = `${3 + rowEnds.length * MARK_ROW_PX}px`;
  fill($("marks"), marks);
}

/** `spans` have the step at which each starts, and its text. */
export function showSubtasks(spans, onPick) {
  const buttons = spans.map(({ step, text }, n) => {
    const [from, to] = [share(times[step]), share(times[spans[n + 1]?.step] ?? Infinity)];
    const style = { left: percent(from), width: percent(to - from) };
    return h("button", { class: "one-line", style, title: text, onclick: () => onPick(step) }, text || "the task");
  });
  fill($("subtasks"), buttons);
}

function ticks() {
  const power = 10 ** Math.floor(Math.log10(duration() / 12));
  const interval = power * [1, 2, 5, 10].find((factor) => duration() / (power * factor) <= 12);
  const first = Math.ceil(times[0] / interval);
  const length = Math.floor((times.at(-1) - duration() / 25) / interval) - first + 1;
  return Array.from({ length }, (_, n) => Number(((first + n) * interval).toPrecision(9)));
}

/** A joint's state and command share a colour and an entry. A click shows that entry alone. */
function makePlot({ stream, unit, lines }) {
  const plot = { canvas: h("canvas"), ends: [h("span"), h("span")], alone: null };
  plot.entries = [...new Set(lines.map((line) => line.name))].map((name, index) => {
    const own = lines.filter((line) => line.name === name).sort((a, b) => a.command - b.command);
    const entry = { lines: own, colour: COLOURS[index % COLOURS.length], output: h("output", { "aria-live": "off" }) };
    const onclick = () => {
      plot.alone = plot.alone === entry ? null : entry;
      for (const each of plot.entries) each.button.classList.toggle("off", ![null, each].includes(plot.alone));
      draw(plot);
    };
    const attributes = { style: { color: entry.colour }, title: "Show only this", onclick };
    entry.button = h("button", attributes, name, entry.output);
    return entry;
  });
  const largest = Math.max(...range(lines).map(Math.abs));
  plot.digits = largest >= 100 ? 0 : largest >= 10 ? 1 : largest >= 1 ? 2 : 3;
  const key = lines.some((line) => line.command) && h("span", { class: "muted" }, "╌ command");
  const title = h("b", {}, stream, unit && h("span", { class: "muted" }, ` (${unit})`));
  plot.element = h(
    "div",
    { class: plot.entries.length > 3 ? "plot many" : "plot" },
    h("div", { class: "legend" }, title, plot.entries.map((entry) => entry.button), key),
    h("div", { class: "curves" }, plot.canvas, plot.ends),
  );
  return plot;
}

function range(lines) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of lines.flatMap((line) => [line.low ?? line.values, line.high ?? []].flat())) {
    if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low < high ? [low, high] : low === high ? [low - 1, high + 1] : [0, 1];
}

function draw({ canvas, ends, entries, alone, digits }) {
  const { width, height } = canvas.getBoundingClientRect();
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const shown = alone ? [alone] : entries;
  const [low, high] = range(shown.flatMap((entry) => entry.lines));
  const xs = times.map((time) => share(time) * width);
  const y = (value) => MARGIN_PX + ((high - value) / (high - low)) * (height - 2 * MARGIN_PX);
  pen.fillStyle = "#212a36";
  for (const time of ticks()) pen.fillRect(Math.round(share(time) * width), 0, 1, height);
  for (const { lines, colour } of shown) {
    pen.strokeStyle = pen.fillStyle = colour;
    for (const { values, command, low: lows, high: highs } of lines) {
      // What the sensor read between two steps, where a spike would otherwise hide.
      pen.globalAlpha = 0.6;
      lows?.forEach((least, step) => {
        if (least !== null) pen.fillRect(xs[step] - 0.75, y(highs[step]), 1.5, y(least) - y(highs[step]));
      });
      pen.globalAlpha = command ? 0.8 : 1;
      pen.lineWidth = command ? 1 : 1.5;
      pen.setLineDash(command ? [4, 3] : []);
      pen.beginPath();
      values.forEach((value, step) => {
        if (value !== null) pen[values[step - 1] == null ? "moveTo" : "lineTo"](xs[step], y(value));
      });
      pen.stroke();
    }
  }
  [ends[0].textContent, ends[1].textContent] = [high.toFixed(digits), low.toFixed(digits)];
}
