// A branch's commits, fetched a page at a time. A commit never changes, so none is fetched twice while it is kept.

const PAGE = 32;
const KEPT = 2000;

export class Commits {
  #branch;
  #known = new Map();
  #loading = new Map();

  constructor(branch) {
    this.#branch = branch;
  }

  peek(version) {
    return this.#known.get(version);
  }

  add(commit) {
    this.#known.set(commit.version, commit);
    if (this.#known.size > KEPT) this.#known.delete(this.#known.keys().next().value);
  }

  async load(version) {
    const after = Math.floor((version - 1) / PAGE) * PAGE;
    await this.#loading.get(after); // It may be older than this version, and so not bring it.
    if (!this.#known.has(version)) await (this.#loading.get(after) ?? this.#fetch(after));
    return this.peek(version);
  }

  loadRange(first, last) {
    return Promise.all(Array.from({ length: last - first + 1 }, (_, index) => this.load(first + index)));
  }

  #fetch(after) {
    let known = 0; // At the head of the log, only the page's last commits are new.
    while (this.#known.has(after + known + 1)) known++;
    const page = this.#branch
      .inspect("/commits", { after: after + known, limit: PAGE - known })
      .then(({ items }) => items.forEach((commit) => this.add(commit)))
      .finally(() => this.#loading.delete(after));
    this.#loading.set(after, page);
    return page;
  }
}
