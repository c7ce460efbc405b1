// Keeps what has been typed in this tab, so that Back and Reload lose nothing.
//
// A calculator does not know whose values it has. They are kept with that one entry in the tab's
// history, so a calculator that is opened anew is blank. A patient's are kept under the address of
// their session, so they also survive a visit to another of that patient's pages.

const inHistory = {
  getItem: (key) => history.state?.[key] ?? null,
  setItem: (key, text) => history.replaceState({ ...history.state, [key]: text }, ""),
  removeItem: (key) => inHistory.setItem(key, null),
};

// A browser that blocks a frame's cookies may refuse it storage too.
function tabStorage() {
  try {
    return sessionStorage;
  } catch {
    return inHistory;
  }
}

// Whether a patient's draft is found only by going back, and not by a link to their page.
export function isOnlyInHistory() {
  return tabStorage() === inHistory;
}

export function draftOf(form) {
  const storage = "ofPatient" in form.dataset ? tabStorage() : inHistory;
  // A correction has a draft of its own, or its value would come back as a second result.
  const key = `draft ${form.action} ${form.elements.corrects?.value ?? ""}`;
  const sentKey = `sent ${form.action}`;
  return {
    keep(values) {
      if (Object.keys(values).length) storage.setItem(key, JSON.stringify(values));
      else storage.removeItem(key);
    },
    markSent() {
      storage.setItem(sentKey, key);
    },
    // Returns the kept values, once those that a Save has stored are dropped.
    take() {
      const sent = storage.getItem(sentKey);
      if (sent && document.querySelector("#news[data-saved]")) storage.removeItem(sent);
      if (sent) storage.removeItem(sentKey);
      return JSON.parse(storage.getItem(key));
    },
  };
}
