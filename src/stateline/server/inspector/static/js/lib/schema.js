// Reading a JSON Schema.

import { compact, valueAt } from "./json.js";

function schemaAt(root, path) {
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
  return path.reduce(child, root);
}

/** Whether the value at a path may have this type. Where the schema says nothing, it may. */
export function allows(root, path, type) {
  const all = members(root, schemaAt(root, path));
  return !all.length || all.some((one) => !one.type || [one.type].flat().includes(type));
}

export function describe(root, path) {
  const schema = schemaAt(root, path);
  const types = members(root, schema).flatMap(
    (one) => one.enum?.map(compact) ?? one.format ?? one.type ?? [],
  );
  return { Type: [...new Set(types)].join(" | "), About: schema?.description };
}

/** The alternatives of a union, with references followed. */
export function members(root, schema, depth = 0) {
  if (!schema || depth > 8) return [];
  const inner = schema.$ref
    ? [valueAt(root, schema.$ref.split("/").slice(1))]
    : (schema.anyOf ?? schema.oneOf);
  return inner ? inner.flatMap((one) => members(root, one, depth + 1)) : [schema];
}
