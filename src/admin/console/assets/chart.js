// A line chart of the last minutes, in SVG. Pointing at it shows the values of that moment.

import { el, fill } from "./dom.js";

const MARGIN = { left: 66, right: 14, top: 8, bottom: 20 };
/** The time axis grows in such steps as there is more to show. */
const STEP_SECONDS = 20;
const SPAN_SECONDS_MAX = 300;
const ROWS = 2;
const COLUMNS = 4;

/** @typedef {{ at: number, values: (number | null)[] }} Point A value for each series, at a time in seconds. */

/** @param {string} tag @param {Record<string, string | number>} attributes @param {string} [text] */
function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text;
  return element;
}

/** A round number that is at least `value`, and whose half is round too. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** The stretches in which a series has values. @param {Point[]} points @param {number} series */
function stretches(points, series) {
  /** @type {[number, number][][]} */
  const all = [[]];
  for (const { at, values } of points) {
    if (values[series] === null) all.push([]);
    else all[all.length - 1].push([at, values[series]]);
  }
  return all.filter((stretch) => stretch.length > 0);
}

/**
 * @param {string} title
 * @param {string[]} names Of the series.
 * @param {(value: number | null | undefined) => string} format
 * @param {number} leastTop
 */
export function chart(title, names, format, leastTop) {
  const keys = el("div", "row");
  const picture = shape("svg", { role: "img", "aria-label": title });
  /** @type {Point[]} */
  let points = [];
  /** @type {number | null} */
  let pointer = null;

  function draw() {
    const box = picture.getBoundingClientRect();
    const [right, bottom] = [box.width - MARGIN.right, box.height - MARGIN.bottom];
    const now = points.at(-1)?.at ?? 0;
    const steps = Math.floor((now - (points[0]?.at ?? 0)) / STEP_SECONDS) + 1;
    const span = Math.min(steps * STEP_SECONDS, SPAN_SECONDS_MAX);
    const shown = points.filter(({ at }) => at >= now - span);
    const top = ceiling(Math.max(leastTop, ...shown.flatMap(({ values }) => values.map((value) => value ?? 0))));
    /** @param {number} at */
    const x = (at) => right - ((now - at) / span) * (right - MARGIN.left);
    /** @param {number} value */
    const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);

    const parts = [];
    for (let row = 0; row <= ROWS; row++) {
      const value = (top * row) / ROWS;
      parts.push(shape("line", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }));
      parts.push(shape("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)));
    }
    for (let column = 0; column <= COLUMNS; column++) {
      const ago = (span * column) / COLUMNS;
      parts.push(shape("text", { x: x(now - ago), y: bottom + 16, "text-anchor": "middle" }, ago ? `−${ago} s` : "now"));
    }
    for (const series of names.keys()) {
      for (const stretch of stretches(shown, series)) {
        const curve = `M${stretch.map(([at, value]) => `${x(at)},${y(value)}`).join("L")}`;
        parts.push(shape("path", { class: `area series-${series}`, d: `${curve}V${bottom}H${x(stretch[0][0])}Z` }));
        parts.push(shape("path", { class: `curve series-${series}`, d: curve }));
        const [at, value] = stretch[stretch.length - 1];
        parts.push(shape("circle", { class: `series-${series}`, cx: x(at), cy: y(value), r: 2.5 }));
      }
    }
    const place = pointer;
    const pointed = place === null ? undefined : shown.find(({ at }) => x(at) >= place - box.left);
    if (pointed) parts.push(shape("line", { class: "cursor", x1: x(pointed.at), x2: x(pointed.at), y1: MARGIN.top, y2: bottom }));
    fill(picture, ...parts);
    const values = (pointed ?? shown.at(-1))?.values ?? [];
    fill(keys, ...names.map((name, series) => el("span", `key series-${series}`, `${name} `, el("b", {}, format(values[series])))));
  }

  /** @param {number | null} clientX */
  const pointAt = (clientX) => {
    pointer = clientX;
    draw();
  };
  picture.onpointermove = (event) => pointAt(event.clientX);
  picture.onpointerleave = () => pointAt(null);
  return {
    element: el("section", "card chart", el("div", "row", el("h2", {}, title), keys), picture),
    /** @param {Point[]} latest */
    show(latest) {
      points = latest;
      draw();
    },
  };
}
