// Turns the brokers' running totals into rates, and keeps those of the last minutes.

const MOMENTS_MAX = 300;

/**
 * @typedef {object} Totals
 * @property {number} at_ms
 * @property {{ cpu: number, seconds: number }[]} cores
 * @property {number} connections
 * @property {{ records_in: number, bytes_in: number, bytes_out: number }} traffic
 * @property {{ buckets: number[] }} produce
 * @property {{ dir: string, space: [number, number] | null }[]} disks
 *
 * @typedef {{ bounds_micros: number[], brokers: Record<string, Totals> }} Vitals
 * @typedef {{ recordsIn: number, bytesIn: number, bytesOut: number, loads: number[], produce: number[] }} Rates
 * @typedef {{ at: number, brokers: Map<string, Rates> }} Moment
 */

/** @type {Moment[]} */
export const moments = [];
/** @type {Vitals | undefined} */
let previous;

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Nothing, if the broker has restarted in between. @param {Totals} before @param {Totals} after @returns {Rates | undefined} */
function between(before, after) {
  const seconds = (after.at_ms - before.at_ms) / 1000;
  /** @param {keyof Totals["traffic"]} key */
  const rate = (key) => (after.traffic[key] - before.traffic[key]) / seconds;
  const rates = {
    recordsIn: rate("records_in"),
    bytesIn: rate("bytes_in"),
    bytesOut: rate("bytes_out"),
    loads: after.cores.map((core, index) => Math.min(1, (core.seconds - before.cores[index]?.seconds) / seconds)),
    produce: after.produce.buckets.map((count, index) => count - before.produce.buckets[index]),
  };
  return seconds > 0 && Object.values(rates).flat().every((value) => value >= 0) ? rates : undefined;
}

/** @param {Vitals} vitals */
export function record(vitals) {
  const brokers = new Map();
  for (const [id, totals] of Object.entries(vitals.brokers)) {
    const rates = previous?.brokers[id] && between(previous.brokers[id], totals);
    if (rates) brokers.set(id, rates);
  }
  if (previous) moments.push({ at: performance.now() / 1000, brokers });
  if (moments.length > MOMENTS_MAX) moments.shift();
  previous = vitals;
}

/** Estimated within a bucket, as Prometheus does. @param {number} rank @param {number[]} bounds @param {number[][]} histograms */
export function quantile(rank, bounds, histograms) {
  let left = rank * sum(histograms.map(sum));
  if (left === 0) return null;
  for (const [index, bound] of bounds.entries()) {
    const [count, floor] = [sum(histograms.map((buckets) => buckets[index])), bounds[index - 1] ?? 0];
    if (count >= left) return floor + ((bound - floor) * left) / count;
    left -= count;
  }
  return bounds[bounds.length - 1];
}
