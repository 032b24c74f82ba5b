// Talking to the server. URLs are relative to this file, so any mount point works.

import { compact, parse } from "./json.js";

const ROOT = new URL("../../../", import.meta.url);
const TOKEN = `stateline.token:${ROOT.pathname}`;

/** A problem document, or with status 0, a server that did not answer. */
export class Problem extends Error {
  constructor({ status = 0, detail = "The server cannot be reached.", errors = [] } = {}) {
    super(detail);
    Object.assign(this, { status, errors });
  }

  get passing() {
    return this.status === 0 || this.status >= 500;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** The server masks secrets until the user reveals them. A reload of the page masks them again. */
export const secrets = { revealed: false, mask: "**********" };

// A header holds bytes, and the server compares UTF-8.
const bearer = (text) => `Bearer ${String.fromCharCode(...new TextEncoder().encode(text))}`;

function unreachable(error) {
  throw error.name === "AbortError" ? error : new Problem();
}

async function send(method, path, { query = {}, body, headers = {}, signal, reveal } = {}) {
  const url = new URL(path, ROOT);
  for (const [name, value] of Object.entries(query)) if (value != null) url.searchParams.set(name, value);
  if (token.get()) headers = { ...headers, Authorization: bearer(token.get()) };
  if (!(reveal || secrets.revealed)) headers = { ...headers, "Stateline-Inspector-Mask": "1" };
  if (body) headers = { ...headers, "Content-Type": "application/json" };
  const options = { method, headers, signal, body: compact(body), cache: "no-store" };
  const response = await fetch(url, options).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  const { status } = response;
  throw new Problem({
    detail: `The server answered ${status}.`,
    ...(await response.json().catch(() => {})),
    status,
  });
}

export async function request(method, path, options) {
  const response = await send(method, path, options);
  return response.status === 204 ? null : parse(await response.text().catch(unreachable));
}

/** A state, with the ETag that it came with. */
export async function getTagged(path, query, reveal) {
  const response = await send("GET", path, { query, reveal });
  return { ...parse(await response.text().catch(unreachable)), etag: response.headers.get("ETag") };
}

export const get = (path, query) => request("GET", path, { query });
