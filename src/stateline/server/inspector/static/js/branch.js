// One branch of a session, at the version on show. It follows the server, and tells the views of each change.

import { Commits } from "./commits.js";
import { Problem, get, getTagged, request, secrets, stream } from "./lib/api.js";
import { same } from "./lib/json.js";
import * as route from "./lib/route.js";
import { coalesced, debounced, paced, poll, sleep } from "./lib/tasks.js";

export class Branch extends EventTarget {
  /** The version that was asked for, or null to follow the newest. */
  at;
  /** The newest version. */
  head = 0;
  /** The state on show, without its messages, and the commit that made it. */
  state = null;
  commit = null;
  /** All the session's branches. */
  family = [];
  connected = true;
  failure = null;
  commits = new Commits(this);

  constructor({ session, branch, at }, signal) {
    super();
    Object.assign(this, { session, name: branch, at, signal });
    this.path = `sessions/${encodeURIComponent(session)}`;
    this.#follow();
    poll(() => this.#check(), signal);
  }

  get live() {
    return this.at === null;
  }

  get version() {
    return this.at ?? this.head;
  }

  on(name, listener) {
    this.addEventListener(name, listener, { signal: this.signal });
  }

  /** Calls `draw` now and after each change. */
  watch(draw) {
    this.on("change", () => draw());
    draw();
  }

  get(suffix, query, prefix = "") {
    return request("GET", prefix + this.path + suffix, { query: { branch: this.name, ...query } });
  }

  stateAt(version, { reveal } = {}) {
    return getTagged(this.path, { branch: this.name, at: version, last: 0 }, reveal);
  }

  /** The state that a commit changed. Others may have changed shared memory since the version before it. */
  async stateBefore({ version, scope, note }) {
    if (scope) return this.#sharedAt(scope, version - 1);
    const moved = Object.entries(note.saw ?? {}).map(([kind, saw]) => this.#sharedAt(kind, Math.max(saw, 1)));
    const [state, ...shared] = await Promise.all([this.stateAt(version - 1), ...moved]);
    return { ...state, memory: shared.reduce((all, { memory }) => ({ ...all, ...memory }), state.memory) };
  }

  #sharedAt(kind, at) {
    return get(kind === "app" ? "app" : `owners/${encodeURIComponent(this.state.owner)}`, { at });
  }

  async write(method, suffix, body, { query, headers } = {}) {
    await request(method, this.path + suffix, {
      body,
      headers,
      query: { branch: this.name, last: 0, ...query },
    });
    await this.refresh();
  }

  /** Show a version. The newest, or null, follows new commits again. */
  seek(version) {
    this.moveTo(version === null || version >= this.head ? null : Math.max(version, 1));
    this.#remember();
  }

  moveTo(at) {
    this.at = at;
    this.dispatchEvent(new Event("seek"));
    this.#catchUp();
  }

  #catchUp = paced(() => this.refresh());

  // Browsers limit how often the URL may change.
  #remember = debounced(100, () => {
    if (!this.signal.aborted) route.replace({ session: this.session, branch: this.name, at: this.at });
  });

  refresh = coalesced(async () => {
    if (this.signal.aborted || this.failure) return;
    try {
      const [state, { items: family }] = await Promise.all([this.stateAt(this.at), this.get("/branches")]);
      const head = Math.max(state.version, family.find(({ name }) => name === this.name)?.version ?? 0);
      if (head < this.head) throw new Problem({ status: 410, detail: "It was erased, and made anew." });
      Object.assign(this, { commit: await this.commits.load(state.version), state, family, head });
      this.dispatchEvent(new Event("change"));
    } catch (error) {
      this.report(error);
    }
  });

  /** A fork is no commit of this branch, so no event tells of it. Nor is another writer's shared change. */
  async #check() {
    if (this.failure) return;
    const family = await this.get("/branches").catch(() => null);
    const shares = this.live && /-(owner|app)\d/.test(this.state?.etag);
    if (shares || !same(family?.items, this.family) || this.state.version !== this.version) this.refresh();
  }

  /** A read failed. An outage passes, and the next refresh mends the view. Anything else ends it. */
  report(error) {
    if (!(error instanceof Problem)) throw error;
    if (error.passing && this.state) return;
    this.failure = error;
    this.dispatchEvent(new Event("failure"));
  }

  async #follow() {
    await this.refresh();
    while (!this.signal.aborted && !this.failure) {
      try {
        // A browser allows six connections to a server, so hidden tabs must not hold one each.
        await (document.hidden ? sleep(300) : this.#listen());
      } catch (error) {
        if (error.name === "AbortError") continue;
        this.#connect(false);
        this.report(error);
        await sleep(1000);
      }
    }
  }

  async #listen() {
    const hidden = new AbortController();
    const signal = AbortSignal.any([this.signal, hidden.signal]);
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal });
    try {
      const events = await stream("GET", `${this.path}/events`, { query: { branch: this.name }, signal });
      this.#connect(true);
      this.refresh(); // For what happened before the stream opened.
      for await (const [name, commit] of events) {
        if (name !== "commit") continue;
        if (commit.note.redacted) this.dispatchEvent(new Event("redacted"));
        // The stream masks only the secrets that it knew when it opened, so a masked commit is fetched.
        if (secrets.revealed) this.commits.add(commit);
        this.refresh();
      }
      throw new Problem();
    } finally {
      hidden.abort();
    }
  }

  #connect(connected) {
    this.connected = connected;
    this.dispatchEvent(new Event("connection"));
  }
}
