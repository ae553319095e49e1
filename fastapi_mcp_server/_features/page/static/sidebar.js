// The list of everything, with search.

import { KINDS } from "./catalog.js";
import { fill, h, icon } from "./dom.js";

const MAX_LISTED = 500; // Of each kind.
const MAX_MATCHES = 100; // Of each kind, so that typing stays quick in a large catalog.
const SEARCH_DELAY = 250; // Milliseconds without typing before the server is asked.

export class Sidebar {
  #items = [];
  #current = "#";
  #list = h(".entries");
  #found = h("div");
  #searchServer = null;
  #searching = null;
  #search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search", oninput: () => this.#draw() });

  constructor() {
    this.node = h(
      "nav",
      { "aria-label": "Catalog", onkeydown: (event) => this.#move(event) },
      h(".search", icon("search"), this.#search, h("kbd", { "aria-hidden": "true" }, "/")),
      this.#list,
    );
    document.addEventListener("keydown", (event) => {
      if (
        event.key !== "/" ||
        event.ctrlKey ||
        event.metaKey ||
        event.target.closest("input, textarea, select, dialog")
      )
        return;
      event.preventDefault();
      this.#search.select();
      this.#search.focus();
    });
  }

  /** `searchServer(query)`, if given, resolves to tools that are not listed. */
  show(items, searchServer) {
    this.#items = items;
    this.#searchServer = searchServer;
    this.#draw();
  }

  clearSearch() {
    this.#search.value = "";
    this.#draw();
  }

  mark(hash) {
    this.#current = hash;
    const entries = [...this.#list.querySelectorAll("a")];
    const current = entries.find((entry) => entry.getAttribute("href") === hash);
    for (const entry of entries) {
      entry.ariaCurrent = entry === current ? "page" : null;
      // The list is one stop for Tab, however long it is. The arrow keys move within it.
      entry.tabIndex = entry === (current ?? entries[0]) ? 0 : -1;
    }
  }

  #draw() {
    const words = this.#search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const named = (item) => words.every((word) => item.label.toLowerCase().includes(word));
    const found = this.#items.filter((item) => words.every((word) => item.words.includes(word)));
    found.sort((a, b) => named(b) - named(a));
    const limit = words.length ? MAX_MATCHES : MAX_LISTED;
    this.node.classList.toggle("searching", words.length > 0);
    fill(
      this.#list,
      !words.length && h("a", { href: "#" }, icon("home"), h("span", "Overview")),
      words.length > 0 && !found.length && !this.#searchServer && h("p.muted", { role: "status" }, "Nothing matches."),
      Object.entries(KINDS).map(([kind, title]) => {
        const own = found.filter((item) => item.kind === kind);
        return (
          own.length > 0 && [
            h("h2", title, h("span.count", String(own.length))),
            own.slice(0, limit).map(entryOf),
            own.length > limit && h("p.muted", `Search to find the other ${own.length - limit}.`),
          ]
        );
      }),
      fill(this.#found),
    );
    this.mark(this.#current);
    this.#searching = words.length > 0 && this.#searchServer && this.#drawFound(this.#search.value, this.#searchServer);
  }

  async #drawFound(query, searchServer) {
    const isCurrent = () => query === this.#search.value && searchServer === this.#searchServer;
    await new Promise((resolve) => setTimeout(resolve, SEARCH_DELAY));
    if (!isCurrent()) return;
    const note = (text) => h("p.muted", { role: "status" }, text);
    const entries = await searchServer(query).then(
      (items) => (items.length ? items.map(entryOf) : note("Nothing matches.")),
      (error) => note(error.message),
    );
    if (!isCurrent()) return;
    fill(this.#found, h("h2", "Found by search_tools"), entries);
    this.mark(this.#current);
  }

  async #openFirst() {
    if (!this.#list.querySelector("a")) await this.#searching;
    this.#list.querySelector("a")?.click();
  }

  #move(event) {
    const stops = [this.#search, ...this.#list.querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) stops[stops.indexOf(event.target) + step]?.focus();
    else if (event.key === "Enter" && event.target === this.#search) this.#openFirst();
    else return;
    event.preventDefault();
  }
}

function entryOf({ hash, label, kind, tone }) {
  return h("a", { href: hash, title: label }, h(`span.kind.${tone}`, icon(kind)), h("code", label));
}
