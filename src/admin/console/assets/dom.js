// The parts that pages are made of. A string only ever becomes a text node or an attribute's value.

import { count } from "./format.js";

/**
 * @typedef {Node | string | false | null} Child
 * @typedef {{ element: HTMLElement, refresh: () => Promise<void>, periodMs?: number }} Page
 * @typedef {{ total: number, page: number, page_size: number }} Place
 */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string>} attributes A string is the class.
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(all)) element.setAttribute(name, value);
  fill(element, ...children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...children.filter((child) => child !== false && child !== null));
}

/** Like `fill`, but keeps the focus and a selection if nothing has changed. @param {Element} element @param {Child[]} children */
export function update(element, ...children) {
  const fresh = /** @type {Element} */ (element.cloneNode());
  fill(fresh, ...children);
  if (!fresh.isEqualNode(element)) element.replaceChildren(...fresh.childNodes);
}

/** @param {string} page @param {Record<string, string>} query */
export function address(page, query = {}) {
  return `#${page}?${new URLSearchParams(query)}`;
}

/** @param {string} page @param {Record<string, string>} query @param {string} text */
export function link(page, query, text) {
  return el("a", { href: address(page, query) }, text);
}

/** Changes a part of the page's address, and has the page follow. @param {Record<string, string>} changes */
export function go(changes) {
  const { page, query } = here();
  history.replaceState(null, "", address(page, { ...query, ...changes }));
  dispatchEvent(new Event("refresh"));
}

export function here() {
  const [page, ...rest] = location.hash.slice(1).split("?");
  return { page: page || "overview", query: Object.fromEntries(new URLSearchParams(rest.join("?"))) };
}

/** @param {[string, string, string][]} tabs Page, address and label. @param {string} current */
export function tabs(tabs, current) {
  const links = tabs.map(([page, href, label]) => el("a", page === current ? { href, "aria-current": "page" } : { href }, label));
  return el("nav", {}, ...links);
}

/** @param {string} tone @param {string} text */
export function badge(tone, text) {
  return el("span", `badge ${tone}`, text);
}

/** @param {string} label @param {string} value @param {string} [tone] */
export function figure(label, value, tone = "") {
  return el("div", "card figure", el("h2", {}, label), el("strong", tone, value));
}

/** @param {string} label @param {boolean} isEnabled @param {Record<string, string>} changes */
export function step(label, isEnabled, changes) {
  const button = el("button", { type: "button", value: JSON.stringify(changes) }, label);
  button.disabled = !isEnabled;
  button.onclick = () => go(changes);
  return button;
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {[string, "" | "number" | "wide", (row: Row) => Child | Child[]][]} columns Heading, class and cell.
 * @param {string} whenEmpty
 */
export function table(rows, columns, whenEmpty) {
  if (rows.length === 0) return el("div", "card empty", whenEmpty);
  const head = el("tr", {}, ...columns.map(([heading, kind]) => el("th", kind, heading)));
  const body = rows.map((row) => el("tr", {}, ...columns.map(([, kind, cell]) => el("td", kind, ...[cell(row)].flat()))));
  return el("div", "card table", el("table", {}, el("thead", {}, head), el("tbody", {}, ...body)));
}

/** @param {Place} place */
export function pager({ total, page, page_size: size }) {
  const last = Math.ceil(total / size) - 1;
  if (last < 1) return null;
  const shown = `${count(page * size + 1)} to ${count(Math.min(total, (page + 1) * size))} of ${count(total)}`;
  /** @param {string} label @param {number} to */
  const turn = (label, to) => step(label, to !== page && to >= 0 && to <= last, { page: String(to) });
  const turns = [turn("First", 0), turn("Previous", page - 1), turn("Next", page + 1), turn("Last", last)];
  return el("div", "row", el("span", "faint push", shown), ...turns);
}

/** @param {string} label */
export function searchBox(label) {
  const box = el("input", { type: "search", placeholder: label, "aria-label": label, value: here().query.search ?? "" });
  box.oninput = () => go({ search: box.value, page: "0" });
  return box;
}
