// JSON values, and paths into them.

/** A number that JavaScript would alter, such as a 64-bit id or `1.0`, is kept as it was written. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value)
      ? JSON.rawJSON(context.source)
      : value,
  );

/** What someone typed into the field called `name`. */
export function parseTyped(text, name) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${name} is not valid JSON: ${error.message}`);
  }
}

export function parseObject(text, name) {
  const value = parseTyped(text.trim() || "{}", name);
  if (kindOf(value) !== "object") throw new Error(`${name} must be a JSON object, such as {"key": "value"}.`);
  return value;
}

export const compact = (value) => JSON.stringify(value);
export const pretty = (value) => JSON.stringify(value, null, 2);
export const same = (a, b) => compact(a) === compact(b);

export function kindOf(value) {
  if (value === null) return "null";
  if (JSON.isRawJSON?.(value)) return "number";
  return Array.isArray(value) ? "array" : typeof value;
}

export const isNested = (value) => ["array", "object"].includes(kindOf(value));

export function entries(value) {
  if (!isNested(value)) return [];
  return Array.isArray(value) ? [...value.entries()] : Object.entries(value);
}

export const valueAt = (root, path) =>
  path.reduce((value, key) => (isNested(value) && Object.hasOwn(value, key) ? value[key] : undefined), root);

/** A copy of `root` with `value` at the path. `undefined` removes what is there. */
export function withValue(root, [key, ...rest], value) {
  if (key === undefined) return value;
  const item = withValue(valueAt(root, [key]), rest, value);
  if (Array.isArray(root)) return item === undefined ? root.toSpliced(key, 1) : root.toSpliced(key, 1, item);
  const copy = { ...root, [key]: item };
  if (item === undefined) delete copy[key];
  return copy;
}

/** A path as `blame` takes it. A key that holds a dot is quoted, so that it is not read as two. */
export const dotted = (path) => path.map((key) => (/^[^."]+$/.test(key) ? key : compact(key))).join(".");

/** Text that is not JSON stands for itself. */
export function parseLoosely(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

export const startsWith = (path, prefix) => prefix.every((key, index) => path[index] === key);
