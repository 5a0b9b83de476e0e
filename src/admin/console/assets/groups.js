// The list of groups, and one group's members and lag.

import { get } from "./api.js";
import { badge, el, figure, here, link, pager, searchBox, table, update } from "./dom.js";
import { age, count } from "./format.js";

const PERIOD_MS = 5000;

/**
 * @import { Page, Place } from "./dom.js"
 * @typedef {{ records: number, seconds: number, partitions: number, unknown: number }} Lag
 * @typedef {{ name: string, state: string, protocol: string, coordinator: number, lag: Lag | null }} Listed
 * @typedef {{ topic: string, index: number, offset: number, end: number | null, lag: Lag, client_id: string | null }} Offset
 * @typedef {{ id: string, client_id: string, host: string, partitions: number }} Member
 * @typedef {{ rows: Offset[], members: Member[], member_count: number, state: string, coordinator: number, lag: Lag }} Group
 */

/** @param {string} state */
const toneOf = (state) => (state === "Stable" ? "good" : state === "Empty" ? "faint" : "warn");

/** Where some leaders did not answer, the lag is at least this. @param {Lag | null} lag @param {"records" | "seconds"} unit */
function lagIn(lag, unit) {
  if (lag === null || lag.unknown === lag.partitions) return "–";
  return (lag.unknown > 0 ? "≥ " : "") + (unit === "records" ? count(lag.records) : age(lag.seconds));
}

/** @returns {Page} */
export function groups() {
  const list = el("div", "stack");
  async function refresh() {
    /** @type {Place & { rows: Listed[], silent: number[] }} */
    const page = await get("groups", here().query);
    const rows = table(
      page.rows,
      [
        ["Group", "wide", ({ name }) => link("group", { name }, name)],
        ["State", "", ({ state }) => badge(toneOf(state), state)],
        ["Protocol", "", ({ protocol }) => protocol],
        ["Coordinator", "", ({ coordinator }) => `Broker ${coordinator}`],
        ["Partitions", "number", ({ lag }) => count(lag?.partitions)],
        ["Lag in records", "number", ({ lag }) => lagIn(lag, "records")],
        ["Lag in time", "number", ({ lag }) => lagIn(lag, "seconds")],
      ],
      "No groups.",
    );
    const missing = page.silent.map((id) => el("div", "warn", `Broker ${id} did not answer, so its groups are missing.`));
    update(list, ...missing, rows, pager(page));
  }
  const title = el("div", "row", el("h1", {}, "Groups"), searchBox("Search groups"));
  return { element: el("div", "stack", title, list), refresh, periodMs: PERIOD_MS };
}

/** @returns {Page} */
export function group() {
  const [head, offsets, members] = [el("div", "figures"), el("div", "stack"), el("div", "stack")];
  async function refresh() {
    /** @type {Place & Group} */
    const group = await get("group", here().query);
    update(
      head,
      figure("State", group.state, toneOf(group.state)),
      figure("Members", count(group.member_count)),
      figure("Coordinator", `Broker ${group.coordinator}`),
      figure("Lag in records", lagIn(group.lag, "records")),
      figure("Lag in time", lagIn(group.lag, "seconds")),
    );
    /** @param {Offset} row */
    const next = ({ topic, index, offset }) =>
      link("records", { name: topic, partition: String(index), from: "offset", offset: String(offset) }, count(offset));
    const offsetRows = table(
      group.rows,
      [
        ["Topic", "wide", ({ topic }) => link("partitions", { name: topic }, topic)],
        ["Partition", "number", ({ index }) => String(index)],
        ["Client", "wide", ({ client_id }) => client_id ?? "–"],
        ["Committed", "number", next],
        ["End", "number", ({ end }) => count(end)],
        ["Lag in records", "number", ({ lag }) => lagIn(lag, "records")],
        ["Lag in time", "number", ({ lag }) => lagIn(lag, "seconds")],
      ],
      "No committed offsets.",
    );
    update(offsets, el("h2", {}, "Partitions, the furthest behind first"), offsetRows, pager(group));
    const memberRows = table(
      group.members,
      [
        ["Member", "wide", ({ id }) => id],
        ["Client", "wide", ({ client_id }) => client_id],
        ["Host", "", ({ host }) => host.replace(/^\//, "")],
        ["Partitions", "number", ({ partitions }) => count(partitions)],
      ],
      "No members.",
    );
    const isCut = group.members.length < group.member_count;
    update(members, el("h2", {}, isCut ? `The first ${group.members.length} members` : "Members"), memberRows);
  }
  const title = el("h1", {}, here().query.name ?? "");
  return { element: el("div", "stack", title, head, offsets, members), refresh, periodMs: PERIOD_MS };
}
