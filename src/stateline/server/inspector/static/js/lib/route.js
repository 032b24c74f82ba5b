// What is on show lives in the URL's hash: `#session=ID&branch=NAME&at=VERSION`, which may also have
// `message=SLOT` or `compare=BRANCH`. The other pages are `#owner=NAME`, `#deliveries` and `#designer`.

export function current() {
  const hash = new URLSearchParams(location.hash.slice(1));
  const at = /^[1-9]\d{0,14}$/.test(hash.get("at")) ? Number(hash.get("at")) : null;
  return {
    designer: hash.has("designer"),
    deliveries: hash.has("deliveries"),
    owner: hash.get("owner"),
    compare: hash.get("compare"),
    message: /^\d{1,15}$/.test(hash.get("message")) ? Number(hash.get("message")) : null,
    session: hash.get("session"),
    branch: hash.get("branch") || "main",
    at,
  };
}

export function link({ session, branch = "main", ...rest }) {
  const parts = Object.entries({ session, branch: branch === "main" ? null : branch, ...rest });
  return `#${new URLSearchParams(parts.filter(([, value]) => value != null))}`;
}

export function go(place) {
  location.hash = link(place);
}

/** Without a step for the Back button, which scrubbing would flood. */
export const replace = (place) => history.replaceState(null, "", link(place));
