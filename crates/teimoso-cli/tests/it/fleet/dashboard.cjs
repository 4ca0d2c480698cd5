// Watches one member's dashboard while its Redis freezes and thaws.
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const [admin, redis] = process.argv.slice(2);

async function watch(browser) {
  const page = await browser.newPage();
  const sees = (hasText) => page.locator(".fleet", { hasText }).waitFor();
  await page.goto(admin);
  await sees("Fleet of 3");
  process.kill(Number(redis), "SIGSTOP");
  await sees("Fleet lost: acting alone");
  process.kill(Number(redis), "SIGCONT");
  await sees("Fleet of 3");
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
