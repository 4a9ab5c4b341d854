// The dashboard's two charts. A day without data shows as a gap, but a long gap is shortened.

const DAY_MS = 86_400_000;
const LONGEST_GAP_DAYS = 7;
const CHARACTER = 7.5, DATE = 48, DATE_WITH_YEAR = 84, TOP = 10, BOTTOM = 22;

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat());
  return element;
}

/** Scales for these rows' days and for values from `low` to `high`, and `draw` for the marks. */
function axes(rows, low, high, width, height, lines) {
  const rough = (high - low) / lines || 1;
  const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((s) => s >= rough);
  const bottom = Math.floor(low / step);
  const steps = Math.max(Math.ceil(high / step) - bottom, 1);
  const places = new Map(); // in days from the left
  rows.forEach(({ day }, n) => {
    const before = rows[n - 1]?.day;
    places.set(day, before ? places.get(before) + Math.min((Date.parse(day) - Date.parse(before)) / DAY_MS, LONGEST_GAP_DAYS) : 0);
  });
  const days = places.get(rows.at(-1).day) + 1;
  const values = Array.from({ length: steps + 1 }, (_, n) => Number(((bottom + n) * step).toPrecision(6)));
  const left = 8 + CHARACTER * Math.max(2, ...values.map((value) => String(value).length));
  const slot = (width - left - 14) / days;
  const x = (day) => left + (places.get(day) + 0.5) * slot;
  const y = (value) => TOP + (1 - (value / step - bottom) / steps) * (height - TOP - BOTTOM);
  const grid = [];
  for (const value of values) {
    grid.push(svg("line", { class: "grid", x1: left, x2: width, y1: y(value), y2: y(value) }));
    grid.push(svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, String(value)));
  }
  const hasYears = rows[0].day.slice(0, 4) !== rows.at(-1).day.slice(0, 4);
  const labelWidth = hasYears ? DATE_WITH_YEAR : DATE;
  let freeFrom = -Infinity;
  for (const { day } of rows) {
    const middle = Math.min(Math.max(x(day), labelWidth / 2), width - labelWidth / 2);
    if (middle < freeFrom) continue;
    freeFrom = middle + labelWidth + 20;
    const text = new Date(day).toLocaleDateString("en", { year: hasYears ? "numeric" : undefined, month: "short", day: "numeric", timeZone: "UTC" });
    grid.push(svg("text", { x: middle, y: height - 5, "text-anchor": "middle" }, text));
  }
  const draw = (label, ...marks) =>
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, grid, ...marks);
  return { x, y, slot, draw };
}

export function hoursChart(rows) {
  const { x, y, slot, draw } = axes(rows, 0, Math.max(...rows.map((r) => r.raw_hours)), 880, 250, 5);
  const width = Math.min(slot * 0.78, 48);
  const bars = rows.map((row) => {
    const tops = { lost: row.raw_hours, warn: row.usable_hours + row.pending_hours, good: row.usable_hours };
    const parts = Object.entries(tops).map(([tone, hours]) =>
      svg("rect", { class: tone, x: x(row.day) - width / 2, y: y(hours), width, height: y(0) - y(hours) }));
    const tooltip = `${row.day}: ${row.usable_hours.toFixed(2)} of ${row.raw_hours.toFixed(2)} hours usable`;
    return svg("g", {}, svg("title", {}, tooltip), parts);
  });
  return draw("Hours by day", bars);
}

/** `margin` is the least that is shown round the expected value, so that noise looks like noise. */
export function driftChart(rows, unit, margin) {
  const values = rows.flatMap((row) => [row.value, row.expected + margin, Math.max(row.expected - margin, 0)]);
  const { x, y, draw } = axes(rows, Math.min(...values), Math.max(...values), 300, 110, 2);
  const line = (tone, key) =>
    svg("polyline", { class: tone, points: rows.map((row) => `${x(row.day)},${y(row[key])}`).join(" ") });
  const dots = rows.filter((row) => row.is_off || rows.length <= 62).map((row) =>
    svg("circle", { class: row.is_off ? "bad" : "accent", cx: x(row.day), cy: y(row.value), r: row.is_off ? 2.8 : 1.8 },
      svg("title", {}, `${row.day}: ${row.value} ${unit}`)));
  return draw(`${unit} by day`, line("assumed", "expected"), line("trace", "value"), dots);
}
