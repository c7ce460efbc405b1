// Brings the page up to date from a recalculation's reply, without disturbing whoever is typing.
import { isFilled } from "./controls.js";

// Makes a change, and then scrolls so that the control in use is where it was on the screen.
export function keepStill(form, change) {
  const active = document.activeElement;
  const isControl = active.matches("#sections :is(input, select)");
  const anchor = isControl ? active.closest(".field") : form.matches(":focus-within") && form.querySelector("#sections");
  if (!anchor) return change();
  const before = anchor.getBoundingClientRect().top;
  // A page that grew shorter for a moment would be scrolled by the browser.
  document.body.style.minHeight = `${scrollY + innerHeight}px`;
  form.style.paddingTop = "";
  change();
  const wanted = scrollY + anchor.getBoundingClientRect().top - before;
  // There is no scrolling above the top, so what has shrunk there leaves a gap.
  if (wanted < 0) form.style.paddingTop = `${-wanted}px`;
  document.body.style.minHeight = `${wanted + innerHeight}px`;
  scrollBy(0, anchor.getBoundingClientRect().top - before);
}

// `page` is the reply, or null if there was none.
export function update(form, page) {
  const sections = page?.getElementById("sections");
  if (sections) {
    addParts(form.querySelector("#sections"), sections);
    removeParts(form, page);
    renewControls(form, page);
  }
  for (const part of document.querySelectorAll("[data-live]")) {
    // With no reply, a field keeps its hint, its unit and any tick that confirms it.
    if (sections || !part.closest("#sections")) renew(part, page?.getElementById(part.id));
  }
  if (!page?.getElementById("answer")) {
    const cause = page?.getElementById("failure")?.textContent ?? "The service did not answer.";
    for (const id of ["answer", "status"]) {
      document.getElementById(id).textContent = `No result. ${cause}`;
    }
  }
}

function renew(part, fresh) {
  const focused = part.contains(document.activeElement) && document.activeElement.id;
  const opened = [...part.querySelectorAll("details[id][open]")];
  part.replaceChildren(...(fresh?.cloneNode(true).childNodes ?? []));
  for (const { id } of opened) document.getElementById(id)?.setAttribute("open", "");
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

// Adds the sections and fields that a typed date has opened. Those on the page stay where they are.
function addParts(parent, fresh) {
  let previous = null;
  for (const part of fresh.querySelectorAll(":scope > [data-part]")) {
    let own = document.getElementById(part.id);
    if (!own) {
      own = part.cloneNode(true);
      for (const inner of own.querySelectorAll("[data-part]")) inner.remove();
      // New fields come after the ones in use, so that Enter leads on to them.
      const last = [...parent.querySelectorAll(":scope > [data-part]")].findLast((each) => each.matches(":focus-within"));
      const after = [previous, last].filter(Boolean).sort(inPageOrder).at(-1);
      if (after) after.after(own);
      else parent.insertBefore(own, parent.querySelector(":scope > [data-part]"));
    }
    addParts(own, part);
    if (own.parentNode === parent) previous = own;
  }
}

function inPageOrder(one, other) {
  return one.compareDocumentPosition(other) & Node.DOCUMENT_POSITION_FOLLOWING ? -1 : 1;
}

// A field that the model no longer has goes, unless it is in use. So does a section with no fields.
function removeParts(form, page) {
  for (const field of form.querySelectorAll(".field:not(:focus-within)")) {
    const isInUse = [...field.querySelectorAll("input, select")].some(isFilled);
    const isDateInUse = !field.querySelector("[data-value]") && [...field.parentNode.querySelectorAll("[data-value]")].some(isFilled);
    if (!page.getElementById(field.id) && !isInUse && !isDateInUse) field.remove();
  }
  for (const section of form.querySelectorAll("#sections > :not(:has(.field))")) section.remove();
}

function renewControls(form, page) {
  for (const control of form.querySelectorAll("#sections :is(input, select)[id]")) {
    const fresh = page.getElementById(control.id);
    if (!fresh) continue;
    control.ariaInvalid = fresh.getAttribute("aria-invalid");
    if (control.type !== "date" || control === document.activeElement) continue;
    [control.min, control.max] = [fresh.min, fresh.max];
    if ("offered" in control.dataset) control.value = fresh.defaultValue;
  }
}
