// Line icons on a 16-pixel grid.

import { svg } from "./dom.js";

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  alert: `${ring(8, 8, 6)}M8 5v3.5M8 11v.01`,
  branch: `${ring(4.5, 12.5, 1.5)}${ring(11.5, 4, 1.5)}M4.5 2.5V11M11.5 5.5c0 3.5-7 1.5-7 5`,
  call: "M3 8h10M9 4l4 4-4 4",
  chat: "M2.5 3.5h11v8h-6l-3 2.5v-2.5h-2z",
  clock: `${ring(8, 8, 6)}M8 4.5V8l2.5 1.5`,
  code: "M5.5 4.5L2 8l3.5 3.5M10.5 4.5L14 8l-3.5 3.5",
  columns: "M2.5 3h11v10h-11zM8 3v10",
  close: "M4 4l8 8M12 4l-8 8",
  down: "M4 6l4 4 4-4",
  download: "M8 2.5v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
  edit: "M2.5 13.5l.7-3L11 2.7 13.3 5l-7.8 7.8z",
  eye: `M1.5 8c3-5.5 10-5.5 13 0-3 5.5-10 5.5-13 0z${ring(8, 8, 1.8)}`,
  first: "M12 4L8 8l4 4M4.5 4v8",
  help: `${ring(8, 8, 6)}M6.3 6.4a1.75 1.75 0 1 1 2.4 1.6c-.5.3-.7.5-.7 1M8 11.2v.01`,
  left: "M10 4L6 8l4 4",
  lock: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  plus: "M8 3v10M3 8h10",
  result: "M4 3v5.5h8.5M9.5 5.5l3 3-3 3",
  rewind: "M2.5 3v3.5H6M2.8 6.5A5.5 5.5 0 1 1 3 10.3",
  right: "M6 4l4 4-4 4",
  search: `${ring(7, 7, 4.5)}M10.5 10.5l3 3`,
  send: "M8 13V3M4 7l4-4 4 4",
  shield: "M8 2l5 2v4c0 3-2 5-5 6-3-1-5-3-5-6V4z",
  stop: "M4.5 4.5h7v7h-7z",
  table: "M2.5 3h11v10h-11zM2.5 6.5h11M6.5 6.5V13",
  theme: "M13.5 9.6A5.8 5.8 0 1 1 6.4 2.5a5.2 5.2 0 0 0 7.1 7.1z",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: PATHS[name] }));
