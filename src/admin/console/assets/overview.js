// The cluster's health, live charts, and the brokers.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { badge, el, figure, fill, go, here, link, table, update } from "./dom.js";
import { byteRate, bytes, count, micros, percent, rate } from "./format.js";
import { moments, quantile, record, sum } from "./rates.js";

/**
 * @import { Page } from "./dom.js"
 * @import { Rates, Vitals } from "./rates.js"
 * @import { Health } from "./topics.js"
 * @typedef {{ id: number, status: string, rack: string | null, listeners: string[], replicas: number, leaders: number }} Broker
 * @typedef {{ controller: number | null, brokers: Broker[], topics: number, health: Health, has_vitals: boolean }} Cluster
 */

/** @param {number} share @param {string} label @param {string} title */
function meter(share, label, title) {
  const bar = el("span", "fill");
  bar.style.width = percent(share);
  const tone = share > 0.9 ? "bad" : share > 0.75 ? "warn" : "accent";
  return el("span", { class: `meter ${tone}`, title }, el("span", "track", bar), el("span", "label", label));
}

/** @param {Cluster} cluster */
function figures({ controller, brokers, topics, health }) {
  const live = brokers.filter(({ status }) => status === "live").length;
  return [
    figure("Brokers live", `${live} of ${brokers.length}`, live < brokers.length ? "warn" : ""),
    controller === null ? figure("Controller", "None", "bad") : figure("Controller", `Broker ${controller}`),
    figure("Topics", count(topics)),
    figure("Partitions", count(health.partitions)),
    figure("Under-replicated", count(health.under_replicated), health.under_replicated ? "warn" : "good"),
    figure("Without a leader", count(health.offline), health.offline ? "bad" : "good"),
  ];
}

/** @param {Cluster} cluster @param {Vitals | undefined} vitals */
function brokerTable({ brokers, controller }, vitals) {
  /** @param {Broker} broker */
  const rates = ({ id }) => moments.at(-1)?.brokers.get(String(id));
  /** @param {Broker} broker */
  const cores = (broker) =>
    (vitals?.brokers[broker.id]?.cores ?? []).map(({ cpu }, shard) => {
      const load = rates(broker)?.loads[shard];
      return meter(load ?? 0, percent(load), `Shard ${shard} on CPU ${cpu}`);
    });
  /** @param {Broker} broker */
  const disks = ({ id }) =>
    (vitals?.brokers[id]?.disks ?? []).map(({ dir, space }) =>
      space ? meter(1 - space[0] / space[1], `${bytes(space[0])} free`, dir) : badge("bad", `${dir} failed`),
    );
  /** @param {Broker} broker */
  const status = ({ id, status, rack }) => [
    badge(status === "live" ? "good" : status === "fenced" ? "bad" : "warn", status),
    id === controller && badge("accent", "controller"),
    rack !== null && badge("faint", rack),
  ];
  return table(
    brokers,
    [
      ["Broker", "", ({ id }) => el("b", {}, String(id))],
      ["Status", "", status],
      ["Listeners", "", ({ listeners }) => listeners.map((listener) => el("div", "small", listener))],
      ["Leads / holds", "number", ({ leaders, replicas }) => `${count(leaders)} / ${count(replicas)}`],
      ["Clients", "number", ({ id }) => count(vitals?.brokers[id]?.connections)],
      ["In", "number", (broker) => byteRate(rates(broker)?.bytesIn)],
      ["Out", "number", (broker) => byteRate(rates(broker)?.bytesOut)],
      ["Load per core", "", (broker) => el("div", "meters", ...cores(broker))],
      ["Disks", "", (broker) => el("div", "meters", ...disks(broker))],
    ],
    "The controller has yet to admit a broker.",
  );
}

/** @param {Rates[]} brokers */
function loads(brokers) {
  const all = brokers.flatMap(({ loads }) => loads);
  return [sum(all) / all.length, Math.max(...all)];
}

/** @returns {Page} */
export function overview() {
  /** @type {number[]} */
  let bounds = [];
  /** @param {"recordsIn" | "bytesIn" | "bytesOut"} key @param {Rates[]} brokers */
  const total = (key, brokers) => sum(brokers.map((rates) => rates[key]));
  /** @param {Rates[]} brokers */
  const latencies = (brokers) => [0.5, 0.99].map((rank) => quantile(rank, bounds, brokers.map(({ produce }) => produce)));
  /** @type {[ReturnType<typeof chart>, (brokers: Rates[]) => (number | null)[]][]} */
  const charts = [
    [chart("Throughput", ["in", "out"], byteRate, 1000), (all) => [total("bytesIn", all), total("bytesOut", all)]],
    [chart("Records", ["in"], rate, 10), (all) => [total("recordsIn", all)]],
    [chart("Produce latency", ["p50", "p99"], micros, 100), latencies],
    [chart("Load per core", ["mean", "busiest"], percent, 0.1), loads],
  ];
  const [head, brokers, warning] = [el("div", "figures"), el("div"), el("span")];
  const grid = el("div", "charts", ...charts.map(([{ element }]) => element));
  const note = el("div", { class: "card empty", hidden: "" }, "The charts need an ACL that lets you describe the cluster.");
  const scope = el("select", { "aria-label": "Brokers in the charts" });
  scope.onchange = () => go({ broker: scope.value });

  async function refresh() {
    /** @type {Cluster} */
    const cluster = await get("cluster");
    /** @type {Vitals | undefined} */
    const vitals = cluster.has_vitals ? await get("vitals") : undefined;
    if (vitals) record(vitals);
    bounds = vitals?.bounds_micros ?? [];
    grid.hidden = scope.hidden = !vitals;
    note.hidden = Boolean(vitals);

    const chosen = here().query.broker ?? "";
    const options = cluster.brokers.map(({ id }) => el("option", { value: String(id) }, `Broker ${id}`));
    update(scope, el("option", { value: "" }, "All brokers"), ...options);
    if (scope.value !== chosen) scope.value = chosen;
    const isAiling = cluster.health.under_replicated + cluster.health.offline > 0;
    update(warning, isAiling && link("topics", { unhealthy: "true" }, "Show the unhealthy topics"));
    update(head, ...figures(cluster));
    fill(brokers, brokerTable(cluster, vitals));
    for (const [{ show }, values] of vitals ? charts : []) {
      const points = moments.map(({ at, brokers }) => {
        const rates = [...brokers].filter(([id]) => !chosen || id === chosen).map(([, rates]) => rates);
        return { at, values: rates.length > 0 ? values(rates) : [null, null] };
      });
      show(points);
    }
  }

  const title = el("div", "row", el("h1", {}, "Overview"), warning, scope);
  return { element: el("div", "stack", title, head, grid, note, brokers), refresh, periodMs: 1000 };
}
