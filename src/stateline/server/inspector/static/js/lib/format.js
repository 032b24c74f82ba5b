// How values read.

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
export const brief = (text, length = 160) =>
  clip(
    text
      .slice(0, 10 * length)
      .replace(/\s+/g, " ")
      .trim(),
    length,
  );

const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const UNITS = Object.entries({ d: 86400, h: 3600, min: 60 });

export const dateTime = (time) => FULL.format(new Date(time));
export const clock = (time) => CLOCK.format(new Date(time));

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? [];
  return unit ? `${Math.floor(seconds / size)} ${unit} ago` : "just now";
}

export const partsOf = ({ content }) =>
  typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []);
/** A part may have any other keys, so only its type tells whether it is text. */
export const wordsOf = (part) => (["text", "refusal"].includes(part.type) ? part[part.type] : null);
export const textOf = (message) =>
  partsOf(message)
    .map((part) => wordsOf(part) ?? `<${part.type}>`)
    .join("\n");

/** Which colour an author has. */
export function hueOf(author) {
  if (["user", "model"].includes(author)) return author;
  if (["agent", "flow", "recovery", "migration"].includes(author)) return "runtime";
  return author.startsWith("tool:") ? "tool" : "outside";
}

/** A float that the server wrote as `1.0` is parsed as raw JSON. */
export const float = (value) => Number(value?.rawJSON ?? value);

export function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? ["s", 1];
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${Number((seconds / size).toFixed(1))} ${unit}`;
}

export const tokensOf = (usage) => usage.input_tokens + usage.output_tokens;

/** The cost of some usage. It is a lower bound if part of the usage has no known price. */
export function price({ cost, unpriced_tokens: unpriced }) {
  if (cost === null) return unpriced ? "no known price" : "";
  const dollars = float(cost);
  const amount = dollars && dollars < 0.0001 ? "under $0.0001" : `$${dollars.toFixed(dollars < 1 ? 4 : 2)}`;
  return unpriced ? `${amount} and more` : amount;
}

export const verdictText = ({ guardrail, kind, action, reason }) =>
  `Guardrail ${guardrail} ${action} the ${kind}${reason ? `: ${reason}` : ""}`;
