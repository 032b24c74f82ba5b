// The start: find out what is served, and ask for the token if that takes one.

import { get, token } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import { blank, button } from "./lib/widgets.js";
import { shell } from "./shell/shell.js";
import { signIn } from "./shell/sign-in.js";
import { restoreTheme } from "./shell/theme.js";

let retry;

async function start() {
  clearTimeout(retry);
  let about;
  try {
    about = await get("inspector/about");
  } catch (error) {
    if ([401, 403].includes(error.status)) return signIn(document.body, start);
    if (error.passing) retry = setTimeout(start, 2000);
    return fill(
      document.body,
      blank("alert", "The inspector could not start", error.message, button("Try again", start)),
    );
  }
  // The token was changed while the page was open.
  addEventListener("unauthorized", () => location.reload(), { once: true });
  shell(document.body, about, token.get() !== null);
}

restoreTheme();
start();
