// A run's page: denials, the diagnosis, changes, held changes and spend. Also Usage.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { api, cli, ended, gate, given, scenario, show, start, until } = require("./browser.cjs");

void scenario(async ({ page, button, enterKey, log, press, sees, visit }) => {
  const fetch = `curl -s -o /dev/null -w 'status %{http_code}\\n' http://ok.test:${given.port}/`;
  const policy = { network: { hosts: { "ok.test": "127.0.0.1" } } };
  const blocked = await start(`${fetch}; ${gate("again")}; ${fetch}`, { policy });
  await visit(`runs/${blocked}`);
  await log.getByText("status 403").waitFor();
  await press("Allow");
  await button("Allow it").click();
  await enterKey();
  await sees("allowed since");
  await log.getByText(`allow ok.test:${given.port} by`).waitFor();
  fs.writeFileSync("again", "");
  await log.getByText("status 200").waitFor();

  const many = await start("curl -s 'http://host[1-60].test/' > /dev/null");
  await ended(many);
  await visit("runs");
  await sees("50 or more denied");
  await visit(`runs/${many}`);
  await sees("These are the first 50");

  // The warning stands for the last fifth of the limit. If a busy machine misses that, the next try has longer.
  const warning = page.getByText("if the run is only slow");
  for (let quietTimeoutMs = 15_000, isSeen = false; !isSeen; quietTimeoutMs *= 2) {
    assert.ok(quietTimeoutMs <= 60_000, "the diagnosis never followed the warning");
    const quiet = await start("sleep 600", { quietTimeoutMs });
    await visit(`runs/${quiet}`);
    await sees(quiet);
    await until("the run is warned", async () => (isSeen = await warning.isVisible()) || (await show(quiet)).endedAt);
  }
  await api("/api/runs/stop", {});

  const changing = await start("seq 1500 > long.txt; echo new > .vscode/a", { checkpoint: true });
  await ended(changing);
  await visit(`runs/${changing}`);
  await page.locator(".line.added", { hasText: "+new" }).waitFor();
  await press("Apply");
  assert.equal(fs.readFileSync(".vscode/a", "utf8"), "old\n");
  await button("Apply them").click();
  await sees("Applied 1 held change");
  assert.equal(fs.readFileSync(".vscode/a", "utf8"), "new\n");

  await page.getByText("Changes", { exact: true }).click();
  await page.locator(".file summary", { hasText: "long.txt" }).click();
  await sees("501 more lines on later pages");
  await button("Next").last().click();
  await sees("+1500");
  await sees("This is the last page");
  const written = fs.readFileSync("long.txt");
  await press("Undo");
  await page.getByRole("dialog").waitFor();
  fs.writeFileSync("long.txt", "mine");
  await button("Undo", page.getByRole("dialog")).click();
  await page.getByText("changed while the question stood").waitFor();
  fs.writeFileSync("long.txt", written);
  for (const [verb, outcome] of Object.entries({ Undo: "were undone", Redo: "was taken back" })) {
    await press(verb);
    await button(verb, page.getByRole("dialog")).click();
    await sees(outcome);
    assert.equal(fs.existsSync("long.txt"), verb === "Redo");
  }

  await visit(`runs/${given.agent}`);
  await sees("1,234,574 of 5,000,000 tokens");
  await visit("usage");
  await sees("Day (UTC)");
  const figures = (text) => text.replaceAll(",", "").trim().toLowerCase().split(/\s+/).join(" ");
  const shown = await page.locator("table").last().locator("tbody tr").allInnerTexts();
  const printed = (await cli("usage", "--within", "7d")).trim().split("\n").slice(1);
  assert.deepEqual(shown.map(figures), printed.map(figures));

  // The daemon says what is within 7 days. The page drops no day, not even the eighth date that the period touches.
  await page.clock.setFixedTime(Date.now() + 7 * 86_400_000);
  await page.reload();
  await page.locator("table").last().getByText("1,234,567").first().waitFor();
});
