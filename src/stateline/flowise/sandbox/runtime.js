// Runs inside QuickJS: gives the user's expression its globals, evaluates it, and does one action on it.
(function (request) {
  "use strict";
  const { parse, stringify } = JSON;
  const { source, skip, names, action, args, longest } = parse(request);
  const { load } = globalThis;
  globalThis.load = undefined;

  const modules = new Map();
  const requireFrom = (importer) => (name) => {
    const { error, file, text } = parse(load(stringify(String(name)), stringify(importer)));
    if (error) throw Object.assign(new Error(error), { code: "MODULE_NOT_FOUND" });
    if (!modules.has(file)) {
      const module = { exports: {}, require: requireFrom(file) };
      modules.set(file, module); // Register it before it runs, since modules may require each other.
      try {
        if (file.endsWith(".json")) module.exports = parse(text);
        else {
          const body = new Function("module", "exports", "require", "global", text);
          body.call(module.exports, module, module.exports, module.require, globalThis);
        }
      } catch (failure) {
        modules.delete(file);
        throw new Error(`module '${name}' did not load: ${failure?.message ?? failure}`);
      }
    }
    return modules.get(file).exports;
  };

  // Returns "object", "array", "null", "map", "promise", "asyncfunction" and so on.
  const kind = (value) => Object.prototype.toString.call(value).slice(8, -1).toLowerCase();

  // Refuse values that are not JSON, which JSON.stringify would silently turn into null or {}.
  function onlyJson(key, value) {
    const found = kind(value);
    const absent = value === undefined && key !== "" && !Array.isArray(this);
    if (absent || Number.isFinite(value)) return value;
    if (["object", "array", "string", "boolean", "null"].includes(found)) return value;
    const what = found === "number" || found === "undefined" ? value : `a value of type ${found}`;
    throw `it returned ${what}${key && ` at '${key}'`}, which is not JSON`;
  }

  const types = (entry) => Object.fromEntries(Object.entries(entry).map(([part, is]) => [part, kind(is)]));
  const actions = {
    describe(state) {
      if (kind(state) !== "object") throw `it must be an object of {value, default} entries, not ${kind(state)}`;
      return Object.entries(state).map(([key, entry]) => [key, kind(entry) === "object" ? types(entry) : null]);
    },
    default: (state, key) => state[key].default() ?? null,
    reduce(state, key, old, next) {
      const reducer = state[key].reducer ?? state[key].value;
      return reducer ? reducer(old, next) : next;
    },
  };

  const console = Object.fromEntries(["debug", "log", "info", "warn", "error"].map((name) => [name, () => {}]));
  Object.assign(globalThis, names, { console, require: requireFrom("") });
  const state = (0, eval)(`${"\n".repeat(skip)}(${source}\n)`);
  const result = stringify(actions[action](state, ...args), onlyJson);
  if (result.length > longest) throw "its result is larger than the limit on a session's memory";
  return result;
});
