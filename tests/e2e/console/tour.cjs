// A tour of every view.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { given, scenario } = require("./browser.cjs");

void scenario(async ({ page, button, link, log, press, section, sees }) => {
  await page.evaluate(() => localStorage.clear());
  await page.reload();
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
  await press("Stop");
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
    await press(answer);
    await sees("Nothing is waiting");
  }

  // Stopping all takes a second click.
  const posts = [];
  page.on("request", (request) => request.method() === "POST" && posts.push(new URL(request.url()).pathname));
  await section("Runs").click();
  await sees("1 running");
  await press("Stop all");
  await button("Cancel").click();
  await press("Stop all");
  assert.deepEqual(posts, []);
  await button("Stop them").click();
  await sees("0 running");

  await section("Adapters").click();
  await sees("opencode");
  const refreshed = page.waitForResponse((it) => it.url().endsWith("/adapters") && it.request().method() === "POST");
  await press("Refresh");
  assert.ok((await refreshed).ok());
  await section("Usage").click();
  await sees("Output tokens");

  await page.keyboard.press("/");
  await page.keyboard.type("onerror\n");
  await link(given.live).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
});
