// The state designer: declare a state as in Flowise, try an update on it, and download the declaration.

import { fill, h } from "../lib/dom.js";
import { download } from "../lib/download.js";
import { compact, parseObject, pretty } from "../lib/json.js";
import { tabs } from "../lib/tabs.js";
import { button, codeBox, labelled } from "../lib/widgets.js";
import { preview } from "./preview.js";
import { table } from "./table.js";

const KEY = "stateline.design";

const EXAMPLE = {
  tab: "Table",
  rows: [
    { Key: "plan", Operation: "Replace", "Default Value": "none" },
    { Key: "steps", Operation: "Append", "Default Value": "[]" },
  ],
  code: `{
  plan: { value: (old, next) => next ?? old, default: () => "none" },
  steps: { value: (old, more) => old.concat(more), default: () => [] },
}
`,
  variables: "{}",
  update: pretty({ plan: "search", steps: "planned" }),
};

const FORMATS = {
  Table: {
    file: "state.json",
    text: ({ rows }) => `${pretty(rows)}\n`,
    request: ({ rows }) => ({ source: distinct(rows) }),
    usage: () => [
      "from stateline.flowise import state_from_table",
      "",
      'schema = state_from_table("state.json")',
    ],
  },
  Code: {
    file: "state.js",
    text: ({ code }) => code,
    request: ({ code, variables }) => ({ source: code, variables: parseObject(variables, "$vars") }),
    usage: ({ variables }) => [
      "import json, pathlib",
      "from stateline.flowise import state_from_code",
      "",
      'code = pathlib.Path("state.js").read_text("utf-8")',
      `schema = state_from_code(code, variables=json.loads(${compact(variables.trim() || "{}")}))`,
    ],
  },
};

/** Flowise would keep only the last row of a key, and say nothing. */
function distinct(rows) {
  const keys = rows.map(({ Key }) => Key.trim());
  const again = keys.findIndex((key, index) => key && keys.indexOf(key) < index);
  if (again < 0) return rows;
  throw new Error(`Rows ${keys.indexOf(keys[again]) + 1} and ${again + 1} both have the key ${keys[again]}.`);
}

export function designer() {
  const design = JSON.parse(sessionStorage.getItem(KEY)) ?? structuredClone(EXAMPLE);
  const format = () => FORMATS[design.tab];
  const usage = h("pre");
  const saver = button("", () => download(format().file, format().text(design)), { kind: "primary" });
  const outcome = preview(
    () => format().request(design),
    () => parseObject(design.update, "The update"),
    (valid) => (saver.disabled = !valid),
  );

  function change(parts) {
    sessionStorage.setItem(KEY, JSON.stringify(Object.assign(design, parts)));
    fill(usage, format().usage(design).join("\n"));
    fill(saver, `Download ${format().file}`);
    saver.disabled = true; // Until the server has loaded it.
    outcome.refresh();
  }

  const editor = (part, label, rows) =>
    labelled(
      label,
      codeBox(design[part], { rows, oninput: ({ target }) => change({ [part]: target.value }) }),
    );

  const panes = {
    Table: table(design.rows, () => change()),
    Code: h("div.stack", editor("code", "JavaScript", 11), editor("variables", "$vars, as JSON", 1)),
  };
  const { list, panels } = tabs("Declaration", panes, {
    first: design.tab,
    onselect: (tab) => change({ tab }),
  });
  change();
  return h(
    "div.designer",
    h(
      "header.top",
      h("h1", "State designer"),
      h("span.fact", "Try a state before you use it. No session is stored."),
      saver,
    ),
    h(
      "div.sheets",
      h("section.sheet", list, panels, outcome.declarationError),
      h(
        "section.sheet.trial",
        h("h2", "Preview"),
        h("div.stack", editor("update", "An update, as JSON", 4), outcome.element),
      ),
      h("section.sheet.usage", h("h2", "Load it in Python"), usage),
    ),
  );
}
