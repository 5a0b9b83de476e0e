// Numbers as people read them. A figure that is not known is a dash.

/** @typedef {number | null | undefined} Figure */

/** @param {(value: number) => string} format @returns {(value: Figure) => string} */
const orDash = (format) => (value) => (typeof value === "number" && Number.isFinite(value) ? format(value) : "–");

/** @param {number} value */
const short = (value) => String(Number(value.toPrecision(3)));

/** @param {string[]} units Each is 1,000 of the one before. */
const scaled = (units) =>
  orDash((value) => {
    let place = 0;
    for (; value >= 999.5 && place < units.length - 1; place++) value /= 1000;
    return short(value) + units[place];
  });

export const count = orDash((value) => value.toLocaleString("en"));
export const percent = orDash((share) => `${Math.round(share * 100)}%`);
export const bytes = scaled([" B", " kB", " MB", " GB", " TB", " PB"]);
export const byteRate = scaled([" B/s", " kB/s", " MB/s", " GB/s"]);
export const rate = scaled(["/s", "k/s", "M/s", "G/s"]);
export const micros = scaled([" µs", " ms", " s"]);

export const age = orDash((seconds) => {
  if (seconds < 60) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86400)} d ${Math.floor(seconds / 3600) % 24} h`;
});

/** In UTC. A producer may give any number. @param {number} ms */
export function time(ms) {
  const date = new Date(ms);
  if (ms < 0) return "–";
  return Number.isNaN(date.getTime()) ? String(ms) : date.toISOString().replace("T", " ").slice(0, -1);
}
