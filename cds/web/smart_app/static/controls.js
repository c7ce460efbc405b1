// Reads, fills and moves between a form's controls.

// The hidden ones are the server's own, and are never kept or restored.
export function controlsOf(form) {
  return [...form.querySelectorAll("#sections :is(input, select)")];
}

function valueOf(control) {
  return control.type === "checkbox" && !control.checked ? "" : control.value;
}

// A unit and a result's date always have a value, which says nothing of the patient.
export function isFilled(control) {
  const isSetting = control.dataset.unitOf || (control.type === "date" && !("value" in control.dataset));
  return !isSetting && valueOf(control) !== "";
}

export function hasTypedValues(form) {
  return [...form.querySelectorAll("[data-value]")].some(isFilled);
}

// Returns each control's value by its name, or nothing if no value has been typed.
export function read(form) {
  const controls = controlsOf(form);
  return controls.some(isFilled) ? Object.fromEntries(controls.map((each) => [each.name, valueOf(each)])) : {};
}

// Returns those of the values for which the form has no control.
export function write(form, values) {
  const left = { ...values };
  for (const control of controlsOf(form).filter((each) => each.name in values)) {
    const value = values[control.name];
    delete left[control.name];
    if (value !== valueOf(control)) delete control.dataset.offered;
    if (control.type === "checkbox") control.checked = value === control.value;
    else control.value = value;
    if (isFilled(control)) unfold(control);
  }
  return left;
}

// An input has one unit in all of its stages: the one just `changed`, or else the first.
export function shareUnits(form, changed) {
  const chosen = new Map(changed?.dataset.unitOf ? [[changed.dataset.unitOf, changed.value]] : []);
  const selects = [...form.querySelectorAll("[data-unit-of]")];
  for (const { dataset, value } of selects) {
    if (value && !chosen.has(dataset.unitOf)) chosen.set(dataset.unitOf, value);
  }
  for (const select of selects) {
    select.querySelector("option[value='']")?.remove();
    select.value = chosen.get(select.dataset.unitOf) ?? select.value;
  }
}

function unfold(element) {
  element.closest("details")?.setAttribute("open", "");
}

export function goTo(element) {
  unfold(element);
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block: element.matches("input, select") ? "center" : "start" });
}

// After the last field comes the answer, and not Save: one Enter too many must store nothing.
export function goToNext(form, current) {
  const next = controlsOf(form).find(
    (control) =>
      current.compareDocumentPosition(control) & Node.DOCUMENT_POSITION_FOLLOWING &&
      control.matches("[type=text], [data-value]:not([type=checkbox])") &&
      !control.closest("details:not([open])"),
  );
  if (next) {
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest" });
  } else {
    document.getElementById("status").focus({ preventScroll: true });
  }
}
