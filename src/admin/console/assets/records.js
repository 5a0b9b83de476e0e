// The record browser.

import { get } from "./api.js";
import { badge, el, fill, go, here, step } from "./dom.js";
import { bytes, count, time } from "./format.js";
import { topicFrame } from "./topics.js";

const PREVIEW_LETTERS = 300;
/** Past this, indenting could make a value many times larger. */
const INDENT_DEPTH_MAX = 20;

/**
 * @import { Page } from "./dom.js"
 * @typedef {{ size: number, is_cut: boolean, is_binary: boolean, text: string } | null} Field
 * @typedef {{ offset: number, timestamp: number, key: Field, value: Field, headers: Field[][], header_count: number }} Row
 * @typedef {{ partitions: number, leader: number, start: number, end: number, from: number, next: number, rows: Row[] }} Records
 */

/** Lays JSON out, token by token: parsing and printing it would round large numbers. @param {string} text */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, INDENT_DEPTH_MAX))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (["{", "[", ","].includes(token)) return token + newLine();
    if (["}", "]"].includes(token)) return newLine() + token;
    return token === ":" ? ": " : token.trim();
  });
}

/** @param {Field} field */
function preview(field) {
  if (field === null || field.size === 0) return el("span", "faint", field ? "empty" : "null");
  return el("span", {}, field.is_binary && badge("faint", "hex"), field.text.slice(0, PREVIEW_LETTERS));
}

/** @param {string} label @param {Field} field */
function whole(label, field) {
  if (field === null) return el("h2", {}, `${label}: null`);
  const notes = [bytes(field.size), field.is_binary && "in hexadecimal", field.is_cut && "only its start is shown"];
  const text = field.is_binary ? field.text : indented(field.text);
  return el("div", {}, el("h2", {}, `${label}: ${notes.filter(Boolean).join(", ")}`), el("pre", {}, text));
}

/** @param {Row} row */
function headers({ headers, header_count: total }) {
  /** @param {Field} field */
  const brief = (field) => (field === null ? "null" : `${field.is_binary ? "(hex) " : ""}${field.text}${field.is_cut ? "…" : ""}`);
  const label = `Headers: ${headers.length < total ? `the first ${headers.length} of ` : ""}${count(total)}`;
  const lines = headers.map((pair) => el("div", {}, pair.map(brief).join(": ")));
  return total > 0 && el("div", {}, el("h2", {}, label), el("pre", {}, ...lines));
}

/** @param {Row} row */
function record(row) {
  const [offset, when] = [el("span", {}, String(row.offset)), el("span", "faint", time(row.timestamp))];
  const summary = el("summary", "record", offset, when, preview(row.key), preview(row.value));
  const details = el("details", {}, summary);
  const open = () => details.append(el("div", "stack fields", whole("Key", row.key), whole("Value", row.value), headers(row)));
  details.addEventListener("toggle", open, { once: true });
  return details;
}

/** @param {Records} page */
function place({ leader, start, end, from, next }) {
  const held = start < end ? `Offsets ${count(start)} to ${count(end - 1)}` : "Empty";
  const older = step("Older", from > start, { before: String(from), after: "" });
  const newer = step("Newer", next < end, { before: "", after: String(next) });
  return el("div", "row", el("span", "faint push", `${held}, led by broker ${leader}`), older, newer);
}

/** @returns {Page} */
export function records() {
  const starts = { newest: "Newest", oldest: "Oldest", offset: "Offset", time: "Time (UTC)" };
  const fields = {
    partition: el("input", { type: "number", name: "partition", min: "0", required: "" }),
    from: el("select", { name: "from" }, ...Object.entries(starts).map(([value, label]) => el("option", { value }, label))),
    offset: el("input", { type: "number", name: "offset", min: "0", "aria-label": "Offset" }),
    time: el("input", { type: "datetime-local", name: "time", step: "1", min: "1970-01-01T00:00", "aria-label": "Time" }),
  };
  const total = el("span");
  const form = el(
    "form",
    "row",
    el("label", {}, "Partition", fields.partition, total),
    el("label", {}, "Start at", fields.from),
    fields.offset,
    fields.time,
    el("button", "primary", "Show"),
  );
  const showFields = () => {
    fields.offset.hidden = fields.from.value !== "offset";
    fields.time.hidden = fields.from.value !== "time";
  };
  fields.from.onchange = showFields;
  form.onsubmit = (event) => {
    event.preventDefault();
    const values = Object.entries(fields).map(([name, field]) => [name, field.value]);
    go({ ...Object.fromEntries(values), before: "", after: "" });
  };
  const list = el("div", "stack");

  async function refresh() {
    const { query } = here();
    fields.partition.value = query.partition || "0";
    fields.from.value = query.from || "newest";
    fields.offset.value = query.offset || "0";
    fields.time.value = query.time || new Date().toISOString().slice(0, 19);
    showFields();
    /** @type {Record<string, Record<string, string>>} */
    const wanted = {
      oldest: { offset: "0" },
      offset: { offset: fields.offset.value },
      time: { time_ms: String(fields.time.valueAsNumber) },
    };
    /** @type {Record<string, string>} */
    const range = query.before ? { before: query.before } : query.after ? { offset: query.after } : wanted[fields.from.value];
    fill(list);
    /** @type {Records} */
    const page = await get("records", { name: query.name, partition: fields.partition.value, ...range });
    if (fields.from.value === "newest") page.rows.reverse();
    fields.partition.max = String(page.partitions - 1);
    total.textContent = `of 0 to ${fields.partition.max}`;
    const headings = el("div", "record", ...["Offset", "Time (UTC)", "Key", "Value"].map((text) => el("h2", {}, text)));
    const rows = el("div", "card records", headings, ...page.rows.map(record));
    fill(list, place(page), page.rows.length > 0 ? rows : el("div", "card empty", "No records here."));
  }
  return { element: topicFrame(form, list), refresh };
}
