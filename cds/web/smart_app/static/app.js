// Recalculates as values are typed. Every page also works without it.
import { draftOf, isOnlyInHistory } from "./drafts.js";
import { controlsOf, goTo, goToNext, hasTypedValues, isFilled, read, shareUnits, write } from "./controls.js";
import { keepStill, update } from "./live.js";

const form = document.getElementById("values");
const clear = document.getElementById("clear");
const draft = form && draftOf(form);
const PAUSE = 250;
const PATIENCE = 45000;
let latest = 0;
let timer;
let waiting = {}; // Restored values whose controls will come with the next reply.
let cleared = null; // What Clear removed, for as long as that can be undone.

// From the first keystroke until its own reply arrives, no result is on show.
function schedule() {
  const turn = ++latest;
  document.body.classList.add("stale");
  form.classList.add("in-use");
  // These buttons act on the record without the typed values, unlike the answer that is on show.
  document.getElementById("prompts")?.toggleAttribute("disabled", hasTypedValues(form));
  document.querySelector("#plan-upload button")?.toggleAttribute("disabled", hasTypedValues(form));
  clearTimeout(timer);
  timer = setTimeout(() => recalculate(turn), PAUSE);
  draft.keep({ ...waiting, ...read(form) });
}

async function recalculate(turn) {
  const body = new URLSearchParams(new FormData(form));
  // A date that was only offered moves with day 0.
  for (const date of form.querySelectorAll("[data-offered]")) body.delete(date.name);
  for (const [name, value] of Object.entries(waiting)) body.set(name, value);
  let page;
  try {
    const signal = AbortSignal.timeout(PATIENCE);
    const reply = await fetch(form.action, { method: "POST", headers: { "X-Live": "1" }, body, signal });
    page = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    page = null;
  }
  if (turn !== latest) return;
  keepStill(form, () => update(form, page));
  if (page?.getElementById("values")) waiting = {};
  shareUnits(form);
  draft.keep({ ...waiting, ...read(form) });
  document.body.classList.remove("stale");
}

function restore(values) {
  waiting = write(form, values);
  shareUnits(form);
  schedule();
}

function offerUndo(values) {
  cleared = values;
  if (clear) clear.textContent = values ? "Undo clear" : "Clear";
}

function clearOrUndo() {
  const undone = cleared;
  if (!undone && !controlsOf(form).some(isFilled)) return;
  offerUndo(undone ? null : read(form));
  const blanks = controlsOf(form).filter(isFilled).map((control) => [control.name, ""]);
  restore(undone ?? Object.fromEntries(blanks));
}

function start() {
  shareUnits(form);
  // Values that the server has handed back are newer than a draft, unless this is the same page again.
  const isRevisit = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
  const isHandedBack = hasTypedValues(form) && !form.elements.corrects && !isRevisit;
  const kept = draft.take();
  if (kept && !isHandedBack) restore(kept);
  // A frame from another site is not allowed to autofocus.
  const corrected = form.querySelector("[data-value][autofocus]");
  if (corrected) goTo(corrected);

  form.addEventListener("input", ({ target }) => {
    delete target.dataset.offered;
    shareUnits(form, target);
    offerUndo(null);
    schedule();
  });
  form.addEventListener("focusin", ({ target }) => {
    if (!target.matches("[type=text], [type=date]")) return;
    // Room for the answer is made now, so that nothing has to move once typing has begun.
    form.classList.add("in-use");
    target.scrollIntoView({ block: "nearest" });
  });
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing || !event.target.matches("input, [data-value]")) return;
    event.preventDefault();
    goToNext(form, event.target);
  });
  form.addEventListener("submit", (event) => {
    if (event.submitter?.name === "save") return draft.markSent();
    event.preventDefault();
    schedule();
  });
  document.getElementById("cancel")?.addEventListener("click", () => draft.keep({}));
  if (clear) {
    clear.hidden = false;
    clear.addEventListener("click", (event) => event.detail < 2 && clearOrUndo());
  }
}

addEventListener("click", (event) => {
  // The next page can arrive between the halves of a double click, with another button in that place.
  if (event.detail > 1 && event.target.closest("#prompts button, #news button")) event.preventDefault();
  // A link within the page adds nothing to the history, where the calculator's values are kept.
  const place = document.getElementById(event.target.closest("a[href^='#']")?.getAttribute("href").slice(1));
  if (place) {
    event.preventDefault();
    goTo(place);
  }
  const isBack = event.target.closest("#to-calculator") || (event.target.closest("#to-patient") && isOnlyInHistory());
  if (isBack && history.length > 1) {
    event.preventDefault();
    history.back();
  }
});

if (form) start();
