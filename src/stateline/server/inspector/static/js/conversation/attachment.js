// An image or a file in a message. Only what the message itself holds is shown or saved.

import { dialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { download } from "../lib/download.js";
import { brief } from "../lib/format.js";
import { compact } from "../lib/json.js";
import { EMBEDDED_IMAGE } from "../lib/markdown.js";
import { button } from "../lib/widgets.js";

const asText = (value) => (typeof value === "string" ? value : compact(value));

export function attachment({ type, image_url: image, file, input_audio: audio }) {
  if (type === "image_url") return picture(asText(image?.url ?? ""));
  const name = asText(
    file?.filename ?? file?.file_id ?? (audio?.format ? `audio.${asText(audio.format)}` : type),
  );
  const data = asText(file?.file_data ?? audio?.data ?? "").replace(/^data:[^,]*;base64,/, "");
  const save = () =>
    download(
      name,
      Uint8Array.from(atob(data), (char) => char.charCodeAt(0)),
    );
  const about = { kind: "link", symbol: "download", "aria-label": `Save ${name}` };
  const isHeld = data && data.length % 4 === 0 && !/[^A-Za-z\d+/=]/.test(data);
  return h("p.attachment", brief(`Attachment: ${name}`, 300), isHeld && button("Save", save, about));
}

function picture(url) {
  // Fetching an image would tell its host who is reading, and when.
  if (!EMBEDDED_IMAGE.test(url)) return h("p.attachment", brief(`Image, not loaded: ${url}`, 300));
  const image = () => h("img", { src: url, alt: "An attached image" });
  const enlarge = () => dialog("Image", image()).classList.add("wide");
  return h("button", { type: "button", title: "Enlarge", onclick: enlarge }, image());
}
