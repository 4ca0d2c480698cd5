// Watches the dashboard, without reloading it, while its upstream fails and is mended.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const [admin, gateway, mock, pid] = process.argv.slice(2);
const MARKUP = "<img src=x onerror=alert(1)>";

const post = (url, body, headers) => fetch(url, { method: "POST", body, headers });
const get = async () => (await fetch(`${gateway}/api/rates`)).status;

async function watch(browser) {
  const page = await browser.newPage({ httpCredentials: { username: "me", password: "sesame" } });
  const [errors, origins] = [[], new Set()];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("request", (request) => origins.add(new URL(request.url()).origin));
  const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
  const drawn = (chart, tone) => page.locator(`${chart} path[data-tone=${tone}][d^=M]`).waitFor({ state: "attached" });
  const click = (name) => page.getByRole("button", { name }).click();

  await page.goto(admin);
  await sees("#verdict", "All is well");
  await sees(".state", "Breaker closed");
  assert.equal(await get(), 200);
  await drawn(".calls", "good");
  await drawn(".latency", "good");

  await post(`${mock}/_mock/script`, "503");
  await post(`${gateway}/api/charges`, "amount=5", { "Teimoso-Reference": MARKUP });
  assert.equal(await get(), 503);
  await sees(".state", "Breaker open");
  await sees("#verdict", "api is cut off");
  await sees(".alerts li", "5 failures in a row");
  await sees("tbody tr", "GET /rates");
  await sees("tbody tr", "Outcome unknown");
  await drawn(".calls", "bad");
  await drawn(".retries", "info");
  await page.locator(".timeline [data-tone=bad]").waitFor();
  assert.equal(await page.locator("tbody tr").first().locator(".try").count(), 4);
  assert.match(await page.title(), /api is cut off/);

  await sees("tbody td", MARKUP);
  assert.equal(await page.locator("main img").count(), 0);

  const background = async (colorScheme) => {
    await page.emulateMedia({ colorScheme });
    return page.evaluate("getComputedStyle(document.body).backgroundColor");
  };
  assert.notEqual(await background("light"), await background("dark"));

  await post(`${mock}/_mock/script`, "200");
  await click("Force closed");
  await click("Cancel");
  assert.equal(await get(), 503);
  await click("Force closed");
  await click("Force it");
  await sees(".state", "Breaker forced closed");
  assert.equal(await get(), 200);
  await click("Automatic");
  await sees(".state", "Breaker closed");

  assert.deepEqual(errors, []);
  assert.deepEqual([...origins], [admin]);

  process.kill(Number(pid));
  await sees("#verdict", "No answer from the gateway");
}

async function main() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath });
  await watch(browser).finally(() => browser.close());
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
