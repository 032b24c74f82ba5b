// Building and updating elements. A string always becomes a text node, never markup.

/** `h("button.primary", { onclick }, "Save")`. The attributes are optional. */
export const h = (spec, ...rest) => build((tag) => document.createElement(tag), spec, rest);

export const svg = (spec, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), spec, rest);

function build(create, spec, rest) {
  const [tag, ...classes] = spec.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || (value === false && !name.startsWith("aria-"))) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "class") element.classList.add(value);
    else if (name === "style") setStyle(element, value);
    else if (name === "value") element.value = value;
    else element.setAttribute(name, value);
  }
  element.append(...present(rest));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** The page's policy forbids the `style` attribute, but not this. */
export function setStyle(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
}

export const fill = (parent, ...children) => parent.replaceChildren(...present(children));

/** Like `fill`, but an element that stays is not touched, so it keeps its focus and selection. */
export function arrange(parent, ...children) {
  const wanted = new Set(present(children));
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/** A function that fills `parent` with what `render` makes of some data, unless that is on show already. */
export function drawing(parent, render) {
  const elements = reusing((data) => h("div.contents", render(data)));
  return (data) => arrange(parent, elements([data]));
}

/** A function from items to elements, which reuses the last call's element for an equal item. */
export function reusing(render, keyOf = JSON.stringify) {
  let known = new Map();
  return (items) => {
    const keyed = items.map((item) => [keyOf(item), item]);
    known = new Map(keyed.map(([key, item]) => [key, known.get(key) ?? render(item)]));
    return [...known.values()];
  };
}
