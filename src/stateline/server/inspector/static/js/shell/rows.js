// The rows of the lists: a session, a message that a search found, and a call that waits.

import { h } from "../lib/dom.js";
import { brief, number } from "../lib/format.js";
import { link } from "../lib/route.js";
import { status } from "../lib/widgets.js";

const placeName = (session, branch) => (branch === "main" ? session : `${session} / ${branch}`);

export const sessionRow = ({ id, owner, status: word, version, updated, about, match }) =>
  h(
    "a",
    { href: link({ session: id }), "data-id": id, title: id },
    h("strong", id),
    word !== "idle" && status(word),
    about && h("span.about", brief(about)),
    match && h("span.about", h("mark", match)),
    h("small", [`v${number(version)}`, updated, owner].filter(Boolean).join(" · ")),
  );

export function hitRow({ session, branch, slot, role, lead, rest }) {
  const [, word, tail] = rest.match(/^([\p{L}\p{N}_-]{0,40})(.*)/su);
  return h(
    "a",
    { href: link({ session, branch, message: slot }) },
    h("span.excerpt", lead, h("mark", word), tail),
    h("small", `${placeName(session, branch)} · ${role}`),
  );
}

export const callRow = ({ session_id: session, branch, tool }) =>
  h("a", { href: link({ session, branch }) }, h("code", tool), h("span", placeName(session, branch)));
