// Play and step through an episode. Images and cursor change together, so they show one instant.

import { $, fill, h } from "./dom.js";
import { showCursor, showTiming, showTracks, timeAt } from "./review-plots.js";
import { count, seconds } from "./review-words.js";

const SPEEDS = [0.25, 0.5, 1, 2, 4, 8];
let speed = 1;

export class Player {
  /** `step` is the one on screen, and `#wanted` the one on its way there. */
  step = 0;
  #wanted = 0;
  #loading = null;
  #playing = null;
  #closed = false;

  constructor(address, timeline) {
    this.timeline = timeline;
    this.times = timeline.times_s;
    this.cameras = timeline.cameras.map(({ name, missing }) => {
      const [canvas, caption] = [h("canvas", { role: "img", "aria-label": name }), h("figcaption")];
      const figure = h("figure", {}, canvas, caption);
      return { name, canvas, caption, figure, missing: new Set(missing), address: `${address}/images/${name}` };
    });
    const across = this.cameras.length > 3 ? Math.ceil(this.cameras.length / 2) : this.cameras.length;
    $("cameras").style.gridTemplateColumns = `repeat(${across || 1}, 1fr)`;
    fill($("cameras"), this.cameras.map((camera) => camera.figure));
    showTracks(timeline);
    showTiming(timeline.latencies, `${address}/motion`);
    $("tracks").onpointerdown = $("tracks").onpointermove = (event) => this.#scrub(event);
  }

  close() {
    this.pause();
    this.#closed = true;
  }

  /** The step that the reviewer means: the last one asked for. */
  get position() {
    return this.#playing ? this.step : this.#wanted;
  }

  /** The step nearest to `time`. */
  stepAt(time) {
    const after = this.times.findIndex((each) => each >= time);
    if (after < 0) return this.times.length - 1;
    return after > 0 && time - this.times[after - 1] <= this.times[after] - time ? after - 1 : after;
  }

  /** Of several seeks in quick succession, those in between are skipped. */
  seek(step) {
    this.pause();
    this.#wanted = Math.min(Math.max(step, 0), this.times.length - 1);
    this.#loading ??= this.#catchUp();
    return this.#loading;
  }

  pause() {
    if (this.#playing) this.#wanted = this.step;
    this.#playing = null;
    $("play").textContent = "Play";
  }

  /** In real time: steps are skipped when images come too slowly. */
  async toggle() {
    if (this.#playing) return this.pause();
    const last = this.times.length - 1;
    await (this.position === last ? this.seek(0) : this.#loading);
    if (this.#closed) return;
    const run = (this.#playing = {});
    $("play").textContent = "Pause";
    let [time, clockMs] = [this.times[this.step], performance.now()];
    const now = () => {
      const elapsedMs = performance.now() - clockMs;
      clockMs += elapsedMs;
      time += (elapsedMs / 1000) * speed;
      return time;
    };
    while (this.step < last) {
      const step = Math.max(this.step + 1, this.stepAt(now()));
      const images = await this.#fetch(step);
      do await new Promise(requestAnimationFrame);
      while (this.#playing === run && now() < this.times[step]);
      if (this.#playing !== run) return;
      this.#show(step, images);
    }
    this.pause();
  }

  changeSpeed(by) {
    speed = SPEEDS[SPEEDS.indexOf(speed) + by] ?? speed;
    $("speed").textContent = `${speed}×`;
  }

  #scrub(event) {
    if (event.type === "pointerdown" && event.button === 0 && !event.target.closest("button")) {
      $("tracks").setPointerCapture(event.pointerId);
    }
    if ($("tracks").hasPointerCapture(event.pointerId)) this.seek(this.stepAt(timeAt(event)));
  }

  async #catchUp() {
    let step;
    do {
      step = this.#wanted;
      const images = await this.#fetch(step);
      if (!this.#closed) this.#show(step, images);
    } while (step !== this.#wanted && !this.#closed);
    this.#loading = null;
  }

  /** For each camera a bitmap, or the Error that stands in its place. */
  #fetch(step) {
    const one = async ({ address }) => {
      const response = await fetch(`${address}/${step}`);
      if (!response.ok) throw new Error((await response.json()).error);
      return createImageBitmap(await response.blob());
    };
    return Promise.all(this.cameras.map((camera) => one(camera).catch((error) => error)));
  }

  #show(step, images) {
    this.cameras.forEach(({ name, canvas, caption, figure, missing }, index) => {
      const image = images[index];
      if (image instanceof Error) {
        canvas.width = 0;
        [figure.className, caption.textContent] = ["bad", `${name}: ${image.message}`];
        return;
      }
      [canvas.width, canvas.height] = [image.width, image.height];
      canvas.getContext("2d").drawImage(image, 0, 0);
      image.close();
      figure.className = missing.has(step) ? "warn" : "";
      caption.textContent = missing.has(step) ? `${name}: no image here; this is the nearest` : name;
    });
    this.step = step;
    showCursor(step);
    $("time").textContent = seconds(this.times[step]);
    $("step").textContent = `step ${count(step + 1)} of ${count(this.times.length)}`;
  }
}
