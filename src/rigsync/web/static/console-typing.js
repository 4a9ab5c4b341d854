// Tells text from commands. From the moment a picker gets the focus, keys are text until the
// operator leaves it on purpose. A picker that is redrawn or disabled in mid-word does not count.

// The disarm key is part of a word if another key comes this soon before or after it.
const WORD_GAP_MS = 400;
const LEAVING_KEYS = ["Enter", "Escape"];

let picking = false;
let isByKeyboard = false;
let wordMs = -Infinity; // when the last key of a word was pressed
let pendingDisarm = null;
let showPicking = () => {};

export const isPicking = () => picking;

function setPicking(isOn) {
  picking = isOn;
  showPicking(isOn);
}

function leave() {
  if (document.activeElement?.matches("select, input")) document.activeElement.blur();
  setPicking(false);
}

/** `show` is told whenever keys turn into text or back into commands. */
export function watchPicking(pickers, show) {
  showPicking = show;
  addEventListener("focusin", ({ target }) => setPicking(pickers.contains(target)));
  addEventListener("pointerdown", ({ target }) => {
    isByKeyboard = false;
    if (!target.closest("#pickers label")) leave();
  });
}

/** A closed list changes with each letter that is typed, so only a click on an option ends a pick. */
export function onPicked(field) {
  if (field instanceof HTMLSelectElement && !isByKeyboard) leave();
}

/** Take a key that went down while picking. The disarm key acts unless it is part of a word. */
export function takeText(event, isDisarmKey, disarm) {
  isByKeyboard = true;
  if (isDisarmKey && event.key.length > 1) {
    disarm();
  } else if (isDisarmKey) {
    // It does not prolong a word, so that pressing it again and again always disarms.
    if (event.timeStamp - wordMs < WORD_GAP_MS) return;
    pendingDisarm ??= setTimeout(() => (disarm(), (pendingDisarm = null)), WORD_GAP_MS);
  } else if (LEAVING_KEYS.includes(event.key)) {
    event.preventDefault(); // Enter would open the list.
    leave();
  } else if (event.key.length === 1) {
    wordMs = event.timeStamp;
    clearTimeout(pendingDisarm);
    pendingDisarm = null;
  }
}
