// Sounds, made on the spot. A browser stays mute until the page has had a key or a click.

const audio = new AudioContext();
let siren = null;

export function allowSound(onChange) {
  for (const type of ["keydown", "pointerdown"]) addEventListener(type, () => audio.resume(), true);
  audio.onstatechange = () => onChange(audio.state === "running");
  audio.onstatechange();
}

function tone(type, hertz, volume) {
  const oscillator = new OscillatorNode(audio, { type, frequency: hertz });
  oscillator.connect(new GainNode(audio, { gain: volume })).connect(audio.destination);
  return oscillator;
}

/** Short notes, for an operator whose eyes are on the robot. */
export function chime(...notes) {
  if (audio.state !== "running") return;
  notes.forEach((hertz, index) => {
    const note = tone("sine", hertz, 0.2);
    note.start(audio.currentTime + 0.13 * index);
    note.stop(audio.currentTime + 0.13 * index + 0.11);
  });
}

/** An oscillator bends the pitch, since a hidden tab's timers could not. */
export function setSiren(isOn) {
  if (isOn && !siren) {
    siren = [tone("square", 820, 0.2), new OscillatorNode(audio, { type: "square", frequency: 2 })];
    siren[1].connect(new GainNode(audio, { gain: 140 })).connect(siren[0].frequency);
    for (const part of siren) part.start();
  } else if (!isOn && siren) {
    for (const part of siren) part.stop();
    siren = null;
  }
}
