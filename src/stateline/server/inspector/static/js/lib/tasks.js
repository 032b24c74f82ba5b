// When things run.

/** Calls during a run ask for one more run, so answers never overtake each other or pile up. */
export function coalesced(task) {
  let running = null;
  let wanted = false;
  async function drain() {
    try {
      while (wanted) {
        wanted = false;
        await task();
      }
    } finally {
      running = null;
    }
  }
  return () => {
    wanted = true;
    return (running ??= Promise.resolve().then(drain));
  };
}

export function debounced(milliseconds, task) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(task, milliseconds);
  };
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** It runs at once, and then no more often than an eye can follow, as while something is dragged. */
export const paced = (task) => coalesced(() => Promise.all([task(), sleep(120)]));

/** It rests while the tab is hidden. */
export function poll(task, signal) {
  const timer = setInterval(() => document.hidden || task(), 4000);
  signal?.addEventListener("abort", () => clearInterval(timer));
}
