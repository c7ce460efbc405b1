// The ward list works without this. It runs once the page has ended.
"use strict";

const button = document.getElementById("print");
button.hidden = false;
button.addEventListener("click", () => window.print());

const arriving = document.getElementById("arriving");
if (document.getElementById("end")) {
  arriving.remove();
} else {
  document.getElementById("searching")?.remove();
  document.getElementById("reading").textContent =
    "Incomplete: the list was cut short. Patients may be missing, and their risk may be high. Choose Read again.";
}
