// What is on show lives in the URL's hash: `#session=ID&branch=NAME&at=VERSION`, or `#designer`.

export function current() {
  const hash = new URLSearchParams(location.hash.slice(1));
  const at = /^[1-9]\d{0,14}$/.test(hash.get("at")) ? Number(hash.get("at")) : null;
  return {
    designer: hash.has("designer"),
    session: hash.get("session"),
    branch: hash.get("branch") || "main",
    at,
  };
}

export function link({ session, branch = "main", at }) {
  const parts = Object.entries({ session, branch: branch === "main" ? null : branch, at });
  return `#${new URLSearchParams(parts.filter(([, value]) => value != null))}`;
}

export function go(place) {
  location.hash = link(place);
}

/** Without a step for the Back button, which scrubbing would flood. */
export const replace = (place) => history.replaceState(null, "", link(place));
