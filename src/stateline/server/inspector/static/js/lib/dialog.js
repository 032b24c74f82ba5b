// Modal dialogs. The browser's own element traps the focus, and gives it back.

import { h } from "./dom.js";
import { button, errorBox, form, iconButton } from "./widgets.js";

export function dialog(title, ...content) {
  const element = h(
    "dialog",
    { "aria-label": title, onclose: () => element.remove() },
    h("h2", title),
    content,
    iconButton("close", "Close", () => element.close()),
  );
  addEventListener("hashchange", () => element.close(), { once: true }); // It was about the former view.
  document.body.append(element);
  element.showModal();
  return element;
}

/** It closes once `action` has succeeded, and until then shows why it has not. */
export function ask(title, content, verb, action, kind = "primary") {
  const error = errorBox();
  const submit = () => error.attempt(() => action().then(() => element.close()));
  const actions = h(
    "div.actions",
    button("Cancel", () => element.close()),
    h("button.button", { class: kind }, verb),
  );
  const element = dialog(title, form("form.stack", submit, content, error, actions));
}
