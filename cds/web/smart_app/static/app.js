// Recalculates as values are typed. Every page also works without it.
"use strict";

const form = document.getElementById("values");
const PAUSE = 250;
const PATIENCE = 45000;
let latest = 0;
let timer;

// From the first keystroke until its own reply arrives, no result is on show.
function schedule() {
  const turn = ++latest;
  document.body.classList.add("stale");
  // These buttons leave the page, which would lose what was typed.
  document.getElementById("prompts")?.toggleAttribute("disabled", hasTypedValues());
  document.querySelector("#plan-upload button")?.toggleAttribute("disabled", hasTypedValues());
  clearTimeout(timer);
  timer = setTimeout(() => recalculate(turn), PAUSE);
}

function hasTypedValues() {
  return [...form.querySelectorAll("[id^='f-']:is(input, select)")].some((field) => field.value);
}

async function recalculate(turn) {
  let page;
  try {
    const reply = await fetch(form.action, {
      method: "POST",
      headers: { "X-Live": "1" },
      body: new URLSearchParams(new FormData(form)),
      signal: AbortSignal.timeout(PATIENCE),
    });
    page = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    page = null;
  }
  if (turn !== latest) return;
  for (const part of document.querySelectorAll("[data-live]")) {
    part.replaceChildren(...(page?.getElementById(part.id)?.childNodes ?? []));
  }
  if (!page?.getElementById("answer")) {
    const cause = page?.getElementById("failure")?.textContent ?? "The service did not answer.";
    for (const id of ["answer", "status"]) {
      document.getElementById(id).textContent = `No result. ${cause}`;
    }
  }
  document.body.classList.remove("stale");
}

// The next page can arrive between the halves of a double click, with another button in that place.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("#prompts button, #news button")) event.preventDefault();
});

if (form) {
  form.addEventListener("input", schedule);
  form.addEventListener("submit", (event) => {
    if (event.submitter?.name === "save") return;
    event.preventDefault();
    schedule();
  });
  // A browser may put back typed values, which the result on the page knows nothing of.
  addEventListener("pageshow", () => {
    const isChanged = (field) =>
      field.options
        ? field.selectedIndex !== Math.max(0, [...field.options].findIndex((o) => o.defaultSelected))
        : field.value !== field.defaultValue;
    if ([...form.querySelectorAll("input, select")].some(isChanged)) schedule();
  });
}
