// One branch of a session, at the version on show. It follows the server, and tells the views of each change.

import { Commits } from "./commits.js";
import { Problem, get, getTagged, request } from "./lib/api.js";
import * as route from "./lib/route.js";
import { coalesced, debounced, paced, sleep } from "./lib/tasks.js";

const LATE = 3000; // Milliseconds. The server answers a pulse within one second.
const LOST = 20000;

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
  /** What is going on now: the running turn, the queued input, and the replies that are being written. */
  pulse = { turn: null, queued: [], replies: [], shared: {} };
  /** The store's id of the branch. A new session with the name of an erased one has another. */
  id = null;
  connected = true;
  failure = null;
  commits = new Commits(this);
  #stale = false;

  constructor({ session, branch, at }, signal) {
    super();
    Object.assign(this, { session, name: branch, at, signal });
    this.path = `sessions/${encodeURIComponent(session)}`;
    this.#follow();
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

  /** Reads one of the inspector's own routes. */
  inspect(suffix, query) {
    return this.get(suffix, query, "inspector/");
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

  async write(method, suffix, body, { query, prefix = "", ...options } = {}) {
    await request(method, prefix + this.path + suffix, {
      ...options,
      body,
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
      const id = state.etag.match(/-([0-9a-f]+)/)[1];
      if (id !== (this.id ??= id) || head < this.head) return this.dispatchEvent(new Event("outdated"));
      Object.assign(this, { commit: await this.commits.load(state.version), state, family, head });
      this.#stale = false;
      this.dispatchEvent(new Event("change"));
    } catch (error) {
      this.report(error);
    }
  });

  /** A read failed. An outage passes, and the next refresh mends the view. Anything else ends it. */
  report(error) {
    if (!(error instanceof Problem)) throw error;
    this.#stale = true;
    if (error.passing) return this.#connect(false);
    this.failure = error;
    this.dispatchEvent(new Event("failure"));
  }

  async #follow() {
    while (!this.signal.aborted && !this.failure) {
      try {
        await Promise.all([(document.hidden && this.state) || this.#takePulse(), sleep(100)]);
      } catch (error) {
        if (this.signal.aborted) return;
        this.report(error instanceof DOMException ? new Problem() : error);
        await sleep(1000);
      }
    }
  }

  async #takePulse() {
    // A server that is suspended keeps its connections open, so only its silence tells.
    const late = setTimeout(() => this.#connect(false), LATE);
    const pulse = await request("GET", `inspector/${this.path}/pulse`, {
      query: { branch: this.name, after: this.pulse.version },
      signal: AbortSignal.any([this.signal, AbortSignal.timeout(LOST)]),
    }).finally(() => clearTimeout(late));
    if (pulse.redacted) return this.dispatchEvent(new Event("outdated")); // What was fetched has the text.
    const moved = pulse.stamp !== this.pulse.stamp;
    this.pulse = pulse;
    this.#connect(true);
    if (moved || this.#stale) await this.refresh();
    this.dispatchEvent(new Event("pulse"));
  }

  #connect(connected) {
    if (connected === this.connected) return;
    this.connected = connected;
    this.dispatchEvent(new Event("connection"));
    if (connected) dispatchEvent(new Event("reconnected"));
  }
}
