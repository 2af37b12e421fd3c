// The list of runs: Stop under a resting pointer, Back, and the header.

const assert = require("node:assert/strict");
const { api, cli, ended, scenario, show, start, until } = require("./browser.cjs");

void scenario(async ({ page, button, link, pointAt, sees, visit }) => {
  // Which gaps there are depends on the host, but each has its meaning.
  async function readGaps(within, names) {
    if (names.length) await page.locator(`${within} .gaps summary`).click();
    for (const name of names)
      await page
        .locator(within)
        .getByText(new RegExp(`^${name}: (?!See docs)`))
        .waitFor();
  }
  await readGaps("#sandbox", (await api("/api/host")).sandbox.gaps);

  const meant = await start("sleep 600");
  await sees("1 running");
  await page.locator("td .badge", { hasText: "running" }).waitFor();
  const point = await pointAt(button("Stop"));
  const later = await start("sleep 600");
  await sees("Paused under the pointer");
  await page.mouse.click(point.x, point.y);
  assert.equal((await ended(meant)).state, "stopped");
  await page.mouse.move(0, 0);
  await link(later).waitFor();
  await until("the later run is running", async () => (await show(later)).state === "running");
  await api(`/api/runs/${later}/stop`, {});

  for (let batch = 0; batch < 26; batch++)
    await Promise.all([1, 2, 3, 4, 5].map(async () => ended(await start("true"))));
  await page.setViewportSize({ width: 1280, height: 600 });
  await page.reload();
  for (const number of [2, 3]) {
    await button("Older").click();
    await sees(`Page ${number}`);
  }
  await link(meant).click();
  await sees("stopped by user");
  await readGaps(".beside", (await show(meant)).sandbox.gaps);
  await page.goBack();
  await sees("Page 3");
  const { y } = await link(meant).boundingBox();
  assert.ok(y > 0 && y < 600 && (await page.evaluate(() => scrollY)) > 0);
  assert.equal(await page.evaluate(() => document.activeElement.textContent), meant);

  // A run with no command has a title, and its commands are on its timeline.
  const idle = (await cli("run", "--idle")).trim();
  await cli("exec", idle, "--", "echo", "from within");
  await visit(`runs/${idle}`);
  await page.getByRole("heading", { name: "Idle sandbox" }).waitFor();
  await sees("echo 'from within', started by");
  await sees(/^from within\s*$/);
  await sees("succeeded: exit code 0");
});
