// Logs in where the broker asks for it, shows the page that the address names, and keeps it fresh.

import { Refusal, get, hasPresented, present } from "./api.js";
import { address, el, fill, here, tabs } from "./dom.js";
import { group, groups } from "./groups.js";
import { overview } from "./overview.js";
import { records } from "./records.js";
import { partitions, settings, topics } from "./topics.js";

/**
 * @import { Page } from "./dom.js"
 * @typedef {{ principal: string, cluster_id: string, node_id: number, version: string }} Caller
 */

/** Each with the part of the console that it belongs to. @type {Map<string, [string, () => Page]>} */
const PAGES = new Map([
  ["topics", ["topics", topics]],
  ["records", ["topics", records]],
  ["partitions", ["topics", partitions]],
  ["settings", ["topics", settings]],
  ["groups", ["groups", groups]],
  ["group", ["groups", group]],
]);
const RETRY_MS = 2000;

/** @type {Caller | undefined} */
let caller;
/** Stops the refreshing of the page that is shown. */
let leave = () => {};

const brand = () => el("span", "brand", el("img", { src: "icon.svg", alt: "" }), "Tailrace");
/** @param {unknown} error */
const needsLogin = (error) => error instanceof Refusal && error.status === 401;
/** @param {unknown} error */
const problem = (error) => el("div", { class: "problem", role: "alert" }, error instanceof Error ? error.message : String(error));

/** @param {Caller} caller @param {string} section */
function header({ principal, cluster_id, node_id, version }, section) {
  const logOut = el("button", {}, "Log out");
  logOut.onclick = () => location.reload();
  const about = el("span", { title: `Tailrace ${version}` }, `Cluster ${cluster_id}, through broker ${node_id}`);
  const who = el("div", "who", about, principal !== "ANONYMOUS" && el("b", {}, principal), hasPresented() && logOut);
  /** @param {string} label @returns {[string, string, string]} */
  const tab = (label) => [label.toLowerCase(), address(label.toLowerCase()), label];
  return el("header", {}, brand(), tabs(["Overview", "Topics", "Groups"].map(tab), section), who);
}

function show() {
  leave();
  if (!caller) return;
  const [section, make] = PAGES.get(here().page) ?? ["overview", overview];
  const [page, notice] = [make(), el("div")];
  fill(document.body, header(caller, section), el("main", {}, notice, page.element));
  let [timer, isBusy, isDue, isLeft] = [0, false, false, false];

  // One at a time, so that an old answer never replaces a newer one.
  async function refresh() {
    clearTimeout(timer);
    isDue = isBusy;
    if (isBusy || isLeft) return;
    isBusy = true;
    try {
      if (!document.hidden || !page.periodMs) await page.refresh();
      fill(notice);
    } catch (error) {
      // Nothing that was shown to one login may stay for the next.
      if (needsLogin(error)) location.reload();
      fill(notice, problem(error));
    }
    isBusy = false;
    if (isDue || page.periodMs) timer = setTimeout(refresh, isDue ? 0 : page.periodMs);
  }

  addEventListener("refresh", refresh);
  leave = () => {
    isLeft = true;
    removeEventListener("refresh", refresh);
  };
  refresh();
}

function showLogin() {
  const user = el("input", { name: "user", autocomplete: "username" });
  const secret = el("input", { name: "password", type: "password", autocomplete: "current-password", required: "" });
  const notice = el("div", "faint", "Use a login of the cluster. For a token, leave the user empty.");
  const fields = [el("label", {}, "User", user), el("label", {}, "Password or token", secret)];
  const form = el("form", "card stack login", brand(), notice, ...fields, el("button", "primary", "Log in"));
  form.onsubmit = (event) => {
    event.preventDefault();
    present(user.value, secret.value);
    enter().catch((error) => fill(notice, problem(error)));
  };
  fill(document.body, form);
  user.focus();
}

async function enter() {
  caller = await get("caller");
  show();
}

function start() {
  enter().catch((error) => {
    if (needsLogin(error)) return showLogin();
    fill(document.body, el("main", {}, problem(error)));
    setTimeout(start, RETRY_MS);
  });
}

addEventListener("hashchange", show);
start();
