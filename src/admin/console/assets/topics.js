// The list of topics, and one topic's partitions and settings.

import { get } from "./api.js";
import { address, badge, el, go, here, link, pager, searchBox, table, tabs, update } from "./dom.js";
import { bytes, count } from "./format.js";

const PERIOD_MS = 5000;

/**
 * @import { Child, Page, Place } from "./dom.js"
 * @typedef {{ partitions: number, under_replicated: number, under_min_isr: number, reassigning: number, offline: number }} Health
 * @typedef {{ name: string, is_internal: boolean, replicas: number, health: Health, offsets: number | null, bytes: number | null }} Topic
 * @typedef {object} Partition
 * @property {number} index
 * @property {number | null} leader
 * @property {number[]} replicas
 * @property {number[]} isr
 * @property {Health} health
 * @property {number | null} start
 * @property {number | null} end
 * @property {number | null} bytes
 */

/** @param {{ health: Health }} row */
function healthBadges({ health }) {
  /** @type {[number, string, string][]} */
  const kinds = [
    [health.offline, "bad", "without a leader"],
    [health.under_min_isr, "bad", "below min ISR"],
    [health.under_replicated, "warn", "under-replicated"],
    [health.reassigning, "accent", "moving"],
  ];
  const found = kinds.filter(([number]) => number > 0);
  const badges = found.map(([number, tone, text]) => badge(tone, health.partitions > 1 ? `${count(number)} ${text}` : text));
  return badges.length > 0 ? badges : badge("good", "healthy");
}

function unhealthyBox() {
  const box = el("input", { type: "checkbox" });
  box.checked = here().query.unhealthy === "true";
  box.onchange = () => go({ unhealthy: String(box.checked), page: "0" });
  return el("label", {}, box, "Only unhealthy");
}

/** @returns {Page} */
export function topics() {
  const list = el("div", "stack");
  async function refresh() {
    /** @type {Place & { rows: Topic[] }} */
    const page = await get("topics", here().query);
    const rows = table(
      page.rows,
      [
        ["Topic", "wide", ({ name, is_internal }) => [link("records", { name }, name), " ", is_internal && badge("faint", "internal")]],
        ["Health", "", healthBadges],
        ["Partitions", "number", ({ health }) => count(health.partitions)],
        ["Replicas", "number", ({ replicas }) => count(replicas)],
        ["Offsets held", "number", ({ offsets }) => count(offsets)],
        ["Size", "number", (topic) => bytes(topic.bytes)],
      ],
      "No topics.",
    );
    update(list, rows, pager(page));
  }
  const title = el("div", "row", el("h1", {}, "Topics"), unhealthyBox(), searchBox("Search topics"));
  return { element: el("div", "stack", title, list), refresh, periodMs: PERIOD_MS };
}

/** What a topic's three pages have in common. @param {Child[]} children */
export function topicFrame(...children) {
  const { page, query } = here();
  const name = query.name ?? "";
  /** @param {string} page @param {string} label @returns {[string, string, string]} */
  const tab = (page, label) => [page, address(page, { name }), label];
  const all = [tab("records", "Records"), tab("partitions", "Partitions"), tab("settings", "Settings")];
  return el("div", "stack", el("h1", {}, name), tabs(all, page), ...children);
}

/** @returns {Page} */
export function partitions() {
  const list = el("div", "stack");
  /** @param {Partition} partition */
  const replicas = ({ replicas, isr }) =>
    replicas.map((id) => (isr.includes(id) ? badge("good", String(id)) : badge("bad", `${id} out of sync`)));
  async function refresh() {
    const { query } = here();
    /** @type {Place & { rows: Partition[] }} */
    const page = await get("partitions", query);
    const rows = table(
      page.rows,
      [
        ["Partition", "", ({ index }) => link("records", { name: query.name, partition: String(index) }, String(index))],
        ["Health", "", healthBadges],
        ["Leader", "", ({ leader }) => (leader === null ? "–" : `Broker ${leader}`)],
        ["Replicas", "", replicas],
        ["First offset", "number", ({ start }) => count(start)],
        ["Next offset", "number", ({ end }) => count(end)],
        ["Size", "number", (partition) => bytes(partition.bytes)],
      ],
      "No partitions.",
    );
    update(list, rows, pager(page));
  }
  return { element: topicFrame(unhealthyBox(), list), refresh, periodMs: PERIOD_MS };
}

/** @returns {Page} */
export function settings() {
  const list = el("div");
  async function refresh() {
    /** @type {{ key: string, value: string | null, is_own: boolean }[]} */
    const all = await get("settings", here().query);
    const rows = table(
      all,
      [
        ["Setting", "", ({ key }) => key],
        ["Value", "wide", ({ value }) => value],
        ["Source", "", ({ is_own }) => (is_own ? badge("accent", "this topic") : badge("faint", "inherited"))],
      ],
      "No settings.",
    );
    update(list, rows);
  }
  return { element: topicFrame(list), refresh };
}
