// Live cameras. The rig sends images only while they are asked for, and a hidden tab stops asking.

import { fill, h } from "./dom.js";

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function showCameras(holder, names, rateHz) {
  holder.style.setProperty("--columns", Math.ceil(Math.sqrt(names.length)));
  fill(holder, names.map((name) => camera(name, 1000 / rateHz)));
}

function camera(name, periodMs) {
  const canvas = h("canvas", { role: "img", "aria-label": `Camera ${name}` });
  const excuse = h("p", { class: "muted" }, "No image");
  const figure = h("figure", {}, canvas, excuse, h("figcaption", {}, name));

  async function draw() {
    const response = await fetch(`/api/cameras/${name}`, { signal: AbortSignal.timeout(2000) });
    if (!response.ok) return `No image: ${(await response.json()).error}`;
    if (response.status === 204) return "No image";
    const image = await createImageBitmap(await response.blob());
    Object.assign(canvas, { width: image.width, height: image.height });
    canvas.getContext("bitmaprenderer").transferFromImageBitmap(image);
    return "";
  }

  (async () => {
    do {
      const due = pause(periodMs);
      if (!document.hidden) excuse.textContent = await draw().catch(() => "No image");
      await due;
    } while (figure.isConnected);
  })();
  return figure;
}
