// The switch that reveals secrets. The shell then opens its view anew.

import { secrets } from "../lib/api.js";
import { iconButton } from "../lib/widgets.js";
import { edits } from "../panel/editor.js";

export function secretsSwitch() {
  const element = iconButton("eye", secrets.revealed ? "Mask secrets" : "Reveal secrets", () => {
    secrets.revealed = !secrets.revealed;
    edits.clear(); // A draft holds the memory as it was shown.
    dispatchEvent(new Event("secrets"));
  });
  element.classList.toggle("bad", secrets.revealed);
  return element;
}
