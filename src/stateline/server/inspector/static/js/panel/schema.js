// What the memory's JSON Schema says about one path.

import { compact, valueAt } from "../lib/json.js";

export function describe(root, path) {
  const child = (schema, key) =>
    members(root, schema)
      .map(
        (one) =>
          valueAt(one, ["properties", key]) ??
          one.prefixItems?.[key] ??
          one.items ??
          one.additionalProperties,
      )
      .find(Boolean);
  const schema = path.reduce(child, root);
  const types = members(root, schema).flatMap(
    (one) => one.enum?.map(compact) ?? one.format ?? one.type ?? [],
  );
  return { Type: [...new Set(types)].join(" | "), About: schema?.description };
}

/** The alternatives of a union, with references followed. */
function members(root, schema, depth = 0) {
  if (!schema || depth > 8) return [];
  const inner = schema.$ref
    ? [valueAt(root, schema.$ref.split("/").slice(1))]
    : (schema.anyOf ?? schema.oneOf);
  return inner ? inner.flatMap((one) => members(root, one, depth + 1)) : [schema];
}
