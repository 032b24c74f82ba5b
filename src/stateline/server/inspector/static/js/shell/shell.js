// The frame: the sidebar, and beside it whichever view the URL names.

import { designer } from "../designer/designer.js";
import { token } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { bind, showHelp } from "../lib/keys.js";
import * as route from "../lib/route.js";
import { blank, button, iconButton } from "../lib/widgets.js";
import { comparePage } from "../pages/compare.js";
import { deliveriesPage } from "../pages/deliveries.js";
import { ownerPage } from "../pages/owner.js";
import { sessionView } from "../session.js";
import { newSession } from "./new-session.js";
import { sessionList } from "./session-list.js";
import { switchTheme } from "./theme.js";

export function shell(parent, { name, agent }, signedIn) {
  const list = sessionList();
  const main = h("main", { tabindex: -1 });
  const toDesigner = h("a.button.quiet", { href: "#designer" }, icon("table"), "State designer");
  const menu = iconButton("menu", "Sessions", () => drawer(!app.classList.contains("drawer")));
  const sidebar = h(
    "aside.sidebar",
    {
      onclick: (event) => event.target.closest("a") && drawer(false),
      onkeydown: (event) => event.key === "Escape" && drawer(false),
    },
    h(
      "header.brand",
      h("img", { src: "static/icon.svg", alt: "", width: 26, height: 26 }),
      h(
        "div",
        h("strong", "Stateline"),
        h("span", { title: agent?.model }, `${name} · ${agent?.model ?? "read-only"}`),
      ),
      agent && iconButton("plus", "New session", newSession),
    ),
    list.element,
    h(
      "footer",
      toDesigner,
      signedIn && iconButton("lock", "Forget the token", signOut),
      iconButton("theme", "Switch between light and dark", switchTheme),
      iconButton("help", "Keyboard shortcuts", showHelp),
    ),
  );
  const app = h(
    "div.app",
    button("Skip to the content", () => main.focus(), { kind: "skip" }),
    h("div.menu", menu),
    sidebar,
    h("div.scrim", { onclick: () => drawer(false) }),
    main,
  );
  let view = null;

  /** In a narrow window the sidebar lies over the view. */
  function drawer(open) {
    app.classList.toggle("drawer", open);
    menu.setAttribute("aria-expanded", open);
  }

  function build(place, signal) {
    if (place.designer) return { element: designer() };
    if (place.deliveries) return { element: deliveriesPage(agent, signal) };
    if (place.owner) return { element: ownerPage(place.owner, agent, { signal, onchange: list.reload }) };
    if (place.session && place.compare) return { element: comparePage(place, agent, signal) };
    if (place.session) return sessionView(place, agent, { signal, reopen, onchange: list.refresh });
    const text = "See its conversation and memory, and who changed what, at any version.";
    const start = agent ? [button("New session", newSession, { kind: "primary", symbol: "plus" })] : [];
    return { element: blank("chat", "Choose a session", text, ...start) };
  }

  function reopen() {
    const place = route.current();
    view?.life.abort();
    const life = new AbortController();
    view = { place, life, ...build(place, life.signal) };
    const hadFocus = main.contains(document.activeElement);
    fill(main, view.element);
    if (hadFocus) main.focus();
    document.title = [
      place.designer ? "State designer" : place.deliveries ? "Deliveries" : (place.owner ?? place.session),
      "Stateline",
    ]
      .filter(Boolean)
      .join(" · ");
    toDesigner.ariaCurrent = place.designer ? "page" : null;
    list.mark(place.session);
  }

  addEventListener("hashchange", () => {
    const place = route.current();
    const stays = ["designer", "deliveries", "owner", "session", "branch", "compare"].every(
      (part) => place[part] === view.place[part],
    );
    if (stays && view.moveTo?.(place)) list.mark(place.session);
    else reopen();
  });
  addEventListener("secrets", reopen);
  bind({
    "?": ["Show this help", showHelp],
    "/": ["Search", () => (drawer(true), list.focus())],
    j: ["Next session", () => list.step(1)],
    k: ["Previous session", () => list.step(-1)],
    ...(agent && { n: ["New session", newSession] }),
    d: ["State designer", () => toDesigner.click()],
  });
  fill(parent, app);
  drawer(!location.hash);
  reopen();
}

function signOut() {
  token.forget();
  location.reload();
}
