// Uses the console in headless Chromium, as a person would. It runs in the workspace of the runs that it watches.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { chromium } = require("playwright-core");

const given = JSON.parse(process.env.GIVEN);
const OFFLINE = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

async function drive(page) {
  const link = (name) => page.getByRole("link", { name });
  const button = (name) => page.getByRole("button", { name, exact: true });
  const section = (name) => page.getByRole("navigation", { name: "Sections" }).getByRole("link", { name });
  const sees = (text) => page.getByRole("main").getByText(text).first().waitFor();
  const log = page.getByRole("log");

  await page.goto(given.url.split("#")[0]);
  await sees("This page needs its token");
  await page.goto(given.url);
  await page.getByText("agent sandbox ON").waitFor();
  assert.doesNotMatch(page.url(), /token/);

  // A live run, whose words stay text.
  await link(given.live).press("Enter");
  await log.getByText("<img src=x onerror=alert(1)>").waitFor();
  fs.writeFileSync("go", "");
  await log.getByText("make test").first().waitFor();
  await log.getByText("red <U+202E>flipped\u2407").waitFor();
  await page.getByText("Prompt", { exact: true }).click();
  await page.getByText("to the end").waitFor();
  await button("Raw stream").click();
  await log.getByText('"tool_use_id":"t1"').waitFor();
  assert.equal(await page.locator("main img").count(), 0);
  await button("Stop").click();
  await sees("stopped by user");

  // A long log opens at its end, and the rest is in reach.
  await section("Runs").click();
  await link(given.long).click();
  await log.getByText(/^300000$/m).waitFor();
  assert.doesNotMatch(await log.textContent(), /^150000$/m);
  await button("Start").click();
  await log.getByText(/^1\n2\n3\n/).waitFor();

  await button("End").click();
  await log.getByText(/^300000$/m).waitFor();
  assert.ok(await log.evaluate((it) => it.scrollHeight - it.scrollTop - it.clientHeight < 2));

  await section("Tasks").click();
  await link(given.task).click();
  await page.locator(".line.added").waitFor();
  assert.deepEqual(await page.locator(".line.removed code, .line.added code").allTextContents(), [
    "-one",
    "+<b>two</b>",
  ]);

  await section("Approvals").click();
  await sees("Nothing is waiting");
  for (const [turn, answer] of Object.entries({ once: "Allow once", deny: "Deny", run: "Allow for this run" })) {
    fs.writeFileSync(turn, "");
    await sees("ask.test");
    await button(answer).click();
    await sees("Nothing is waiting");
  }

  // Stopping all takes a second click.
  const posts = [];
  page.on("request", (request) => request.method() === "POST" && posts.push(new URL(request.url()).pathname));
  await section("Runs").click();
  await sees("1 running");
  await button("Stop all").click();
  await button("Cancel").click();
  await button("Stop all").click();
  assert.deepEqual(posts, []);
  await button("Stop them").click();
  await sees("0 running");

  await section("Adapters").click();
  await sees("opencode");
  const refreshed = page.waitForResponse((it) => it.url().endsWith("/adapters") && it.request().method() === "POST");
  await button("Refresh").click();
  assert.ok((await refreshed).ok());
  await section("Usage").click();
  await sees("Output tokens");

  // A run is indexed a moment after it ends.
  await page.keyboard.press("/");
  await page.keyboard.type("onerror\n");
  await sees("with “onerror”");
  while (!(await link(given.live).count())) {
    await page.reload();
    await sees("with “onerror”");
  }
  assert.equal(await page.locator("main img").count(), 0);
}

(async () => {
  const browser = await chromium.launch({ executablePath: given.chromium, args: OFFLINE });
  try {
    const page = await browser.newPage();
    const faults = [];
    page.setDefaultTimeout(40_000);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
    page.on("console", (said) => /Content Security|Trusted/.test(said.text()) && faults.push(said.text()));
    await drive(page).catch(async (error) => {
      console.error(faults, await page.locator("body").innerText());
      throw error;
    });
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
})();
