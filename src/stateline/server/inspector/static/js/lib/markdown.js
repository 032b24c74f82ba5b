// Markdown as elements. This is the only place where text is parsed as HTML, and it passes the sanitiser.

import DOMPurify from "../../vendor/dompurify/purify.es.mjs";
import { Marked } from "../../vendor/marked/marked.esm.js";

export const EMBEDDED_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;

const escaped = (text) => text.replace(/[&<>"]/g, (char) => `&#${char.charCodeAt(0)};`);

const marked = new Marked({
  breaks: true,
  // HTML in a reply is shown as it was written, so that nothing of the reply is hidden from its reader.
  tokenizer: { html: () => undefined, tag: () => undefined },
  renderer: {
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    // Fetching an image would tell its host who is reading, and whatever the model put in the URL.
    image: ({ href, text }) =>
      EMBEDDED_IMAGE.test(href)
        ? `<img src="${escaped(href)}" alt="${escaped(text)}">`
        : `<em>Image, not loaded: ${escaped(href)}</em>`,
  },
});

const ALLOWED = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr img li ol p pre strong table tbody td th thead tr ul".split(
      " ",
    ),
  ALLOWED_ATTR: ["href", "src", "alt", "align", "start"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(https?|mailto):/i,
  RETURN_DOM_FRAGMENT: true,
};

export function markdown(text) {
  const fragment = DOMPurify.sanitize(marked.parse(text).trim(), ALLOWED);
  for (const link of fragment.querySelectorAll("a[href]"))
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  return fragment;
}
