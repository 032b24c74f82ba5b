// What was typed and not yet sent. It outlasts a look elsewhere and a reload, but not the browser's tab.

const keyOf = (names) => `stateline.draft:${JSON.stringify(names)}`;

/** Fills a control with the draft that has these names, and keeps the draft up to date. */
export function drafted(control, ...names) {
  const key = keyOf(names);
  control.value = sessionStorage.getItem(key) ?? control.value;
  control.addEventListener("input", () => {
    try {
      sessionStorage.setItem(key, control.value);
    } catch {
      sessionStorage.removeItem(key); // It is too large, and an older draft would mislead.
    }
  });
  return control;
}

/** Drops every draft whose names begin with these. */
export function discard(...names) {
  const start = keyOf(names).slice(0, -1);
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(start)) sessionStorage.removeItem(key);
}
