// Asking for the token. It is kept for this tab only, and sent only in a header.

import { token } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { errorBox, form, labelled } from "../lib/widgets.js";

export function signIn(parent, retry) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const error = errorBox();
  if (token.get()) error.show(new Error("The server refused that token."));
  token.forget();

  function submit() {
    token.set(input.value.trim());
    retry();
  }

  const content = [
    h("img", { src: "static/icon.svg", alt: "", width: 36, height: 36 }),
    h("h1", "Stateline inspector"),
    h(
      "p.muted",
      "This needs the operator’s token: ",
      h("code", "STATELINE_TOKEN"),
      ", or the agent’s ",
      h("code", "token"),
      ".",
    ),
    labelled("Token", input),
    error,
    h("button.button.primary", "Continue"),
  ];
  fill(parent, h("main.sign-in", form("form.stack", submit, content)));
  input.focus();
}
