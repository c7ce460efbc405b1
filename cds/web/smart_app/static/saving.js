// Spares the patient's page a reload when Save is pressed too soon. The server checks this too.
"use strict";
{
  const form = document.getElementById("values");
  const preview = document.getElementById("preview");
  let isWaiting = false;

  // A press that comes before the preview only asks for it, and leaves Save under the finger.
  form?.addEventListener("submit", (event) => {
    if (event.submitter?.name !== "save" || !document.body.classList.contains("stale")) return;
    event.preventDefault();
    isWaiting = true;
  });

  if (preview) {
    new MutationObserver(() => {
      if (!isWaiting) return;
      isWaiting = false;
      if (!preview.querySelector("[name=previewed]")) return;
      const note = Object.assign(document.createElement("p"), { className: "conflict", role: "alert" });
      note.textContent = "Nothing was saved yet. Check this, and press Save again.";
      preview.prepend(note);
    }).observe(preview, { childList: true });
  }

  // The second half of a double click has read nothing: neither a preview, nor the next page.
  addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest("[name=save], #entries button")) event.preventDefault();
  });

  // The server gives kept values back only once. From then on they count as typed on this page.
  if (document.querySelector("#news[data-restored]")) {
    const typeAgain = () => form.querySelector("[data-value]").dispatchEvent(new Event("input", { bubbles: true }));
    addEventListener("pagehide", typeAgain);
  }

  // A page that the browser kept in memory must not tell its news again.
  addEventListener("pageshow", (event) => {
    if (event.persisted) document.querySelectorAll("#news [role]").forEach((told) => told.remove());
  });
}
