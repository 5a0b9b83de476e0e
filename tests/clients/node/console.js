// Uses the console in headless Chromium. tests/broker/monitoring/browser.rs sets the brokers up.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { once } = require("node:events");
const http = require("node:http");
const { chromium } = require("playwright-core");

const [secured, open, markup, timeOfOffset30, screenshots] = process.argv.slice(2);

const shoot = (page, name) => page.screenshot({ path: `${screenshots}/${name}.png` });
const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const see = (page, selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
const firstColumn = async (page) => (await page.locator("tbody td:first-child").allTextContents()).map((text) => text.trim());
const seeFirstRecord = (page, offset) => see(page, "details:first-of-type summary > :first-child", new RegExp(`^${offset}$`));

async function logIn(page, user, password) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await press(page, "Log in");
}

async function overview(page) {
  await see(page, ".figure", "3 of 3");
  await see(page, "tbody tr", "controller");
  for (const key of [/^in [\d.]+ [kM]B\/s/, /^out [\d.]+ [kM]B\/s/, /^p99 [\d.]+ (µs|ms|s)/, /^busiest [1-9]\d*%/]) await see(page, ".key", key);
  assert.equal(await page.locator(".meter[title^=Shard]").count(), 6);
  await page.waitForTimeout(Number(process.env.CONSOLE_WATCH_MS ?? 0));
  await shoot(page, "overview");
}

async function topics(page) {
  await follow(page, "Topics");
  await see(page, "td", "payroll");
  await shoot(page, "topics");
  await page.getByLabel("Search topics").fill("click");
  await page.getByRole("link", { name: "payroll" }).waitFor({ state: "detached" });
  await follow(page, "clicks");
  await follow(page, "Partitions");
  await press(page, "Next");
  await see(page, ".row", "51 to 60 of 60");
  await shoot(page, "partitions");
  await follow(page, "Settings");
  await see(page, "td", "retention.ms");
}

async function records(page) {
  await follow(page, "Topics");
  await follow(page, "orders");
  await seeFirstRecord(page, 119);
  await see(page, ".row", "led by broker 2");
  const rows = page.locator("details");
  await rows.nth(2).locator("summary").click();
  await rows.nth(2).locator("pre").first().waitFor();
  assert.deepEqual(await rows.nth(2).locator("pre").allTextContents(), [markup, markup, `${markup}: ${markup}`]);
  assert.equal(await page.locator("main img, main script").count(), 0);
  assert.match(await rows.nth(1).textContent(), /hex00 01 fe ff$/);
  assert.match(await rows.nth(0).textContent(), /null$/);
  await shoot(page, "markup");
  await press(page, "Older");
  await seeFirstRecord(page, 69);
  await press(page, "Newer");
  await seeFirstRecord(page, 119);
  await page.getByLabel("Start at").selectOption("time");
  const time = new Date(Number(timeOfOffset30)).toISOString().slice(0, 19).replace(/:00$/, "");
  await page.getByLabel("Time", { exact: true }).fill(time);
  await press(page, "Show");
  await seeFirstRecord(page, 30);
  await rows.nth(2).locator("summary").click();
  const indented = '{\n  "id": 9007199254740990032,\n  "items": [\n    "a,b",\n    {}\n  ],\n  "paid": true\n}';
  assert.equal(await rows.nth(2).locator("pre").nth(1).textContent(), indented);
  await shoot(page, "records");
}

async function groups(page) {
  await follow(page, "Groups");
  await see(page, "td", "billing");
  await shoot(page, "groups");
  await page.locator("tr", { hasText: "Stable" }).getByRole("link").click();
  await see(page, ".figure", "Members2");
  await shoot(page, "group");
  await follow(page, "Groups");
  await follow(page, markup);
  await see(page, ".figure", "Lag in records20");
  await see(page, ".figure", /Lag in time\d+ min/);
  assert.equal(await page.locator("h1").textContent(), markup);
  await follow(page, "100");
  await seeFirstRecord(page, 100);
  assert.equal(await page.title(), "Tailrace");
}

async function withFewRights(page) {
  await press(page, "Log out");
  await logIn(page, "support", "pässword:1");
  await seeFirstRecord(page, 100);
  await follow(page, "Topics");
  await see(page, "td", "orders");
  assert.deepEqual(await firstColumn(page), ["orders"]);
  await follow(page, "Groups");
  await see(page, "td", "billing");
  assert.deepEqual(await firstColumn(page), ["billing"]);
  await page.goto(`${secured}/#records?name=payroll`);
  await see(page, "[role=alert]", "no such topic");
  await follow(page, "Overview");
  await see(page, ".empty", "The charts need an ACL");
}

async function fromAnotherSite(browser) {
  const page = await browser.newPage({ colorScheme: "dark" });
  await page.goto(open);
  await see(page, ".key", /^mean \d+%/);
  await shoot(page, "dark");

  const server = http.createServer((_, response) => response.end(`<!doctype html><iframe src="${open}"></iframe>`));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  for (const host of ["127.0.0.1", "other.test"]) {
    await page.goto(`http://${host}:${server.address().port}`);
    for (const path of ["/api/topics", "/metrics"]) {
      for (const mode of ["cors", "no-cors"]) {
        const read = ([url, mode]) => fetch(url, { mode }).then(() => "read", () => "blocked");
        assert.equal(await page.evaluate(read, [open + path, mode]), "blocked");
      }
    }
    assert.match(page.frames()[1].url(), /^chrome-error:/);
  }
  // As after DNS rebinding: the other site's name leads to the broker.
  assert.equal((await page.goto(`${open.replace("127.0.0.1", "other.test")}/api/topics`)).status(), 403);
}

async function main() {
  const browser = await chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    // No other name resolves, so the browser's own services stay off the network.
    args: ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP other.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  try {
    const page = await browser.newPage({ viewport: { width: 1360, height: 850 } });
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => faults.push(dialog.message()));
    page.on("request", (request) => request.url().startsWith(secured) || request.url().startsWith("data:") || faults.push(request.url()));
    page.on("console", (message) => /status of 40[14]/.test(message.text()) || faults.push(message.text()));
    await page.goto(secured);
    await logIn(page, "admin", "wrong");
    await see(page, "[role=alert]", "is wrong");
    await shoot(page, "login");
    await logIn(page, "admin", "admin-secret");
    for (const steps of [overview, topics, records, groups, withFewRights]) await steps(page);
    assert.deepEqual(faults, []);
    await fromAnotherSite(browser);
    console.log("passed");
  } finally {
    await browser.close();
  }
}

main();
