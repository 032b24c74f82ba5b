// Light or dark: the system's choice, until the user makes one.

const KEY = "stateline.theme";
const { dataset } = document.documentElement;

export function restoreTheme() {
  dataset.theme = localStorage.getItem(KEY) ?? "system";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (dataset.theme === "system" ? system : dataset.theme) === "dark" ? "light" : "dark";
  localStorage.setItem(KEY, next === system ? "system" : next);
  restoreTheme();
}
