// Requests that wait: wrong clicks, reloads, outcomes, the diagnosis, and a narrow screen.

const assert = require("node:assert/strict");
const { api, ended, given, scenario, show, start } = require("./browser.cjs");

/** Starts a run that asks for `NAME.test`, and then stays until it is stopped. */
async function ask(name, limits) {
  const host = `${name}.test`;
  const policy = { network: { ask: [host], hosts: { [host]: "127.0.0.1" } }, limits };
  return start(`curl -s http://${host}:${given.port}/; sleep 600`, { policy });
}

const waits = async (run) => (await show(run)).approvals.length === 1;
const card = (page, name) => page.locator(".question", { hasText: `${name}.test` });

void scenario(async ({ page, button, enterKey, newTab, pointAt, press, sees, visit }) => {
  await visit("approvals");
  const first = await ask("first");
  await card(page, "first").getByText(process.cwd()).waitFor();
  assert.match(await card(page, "first").innerText(), /Agent\s+command, as /);

  const second = await ask("second");
  await sees("2 waiting");
  for (let reloads = 0; reloads < 4; reloads++) {
    await page.reload();
    await sees("2 waiting");
  }
  assert.ok((await waits(first)) && (await waits(second)));

  const other = await newTab();
  await other.visit("approvals");
  await card(other.page, "second").waitFor();
  await page.bringToFront();

  // The card under the pointer is answered elsewhere. It stays, so the next card does not slide into its place.
  const posts = [];
  page.on("request", (request) => request.method() === "POST" && posts.push(request.url()));
  const point = await pointAt(button("Allow once", card(page, "first")));
  await api(`/api/approvals/${(await show(first)).approvals[0].id}`, { decision: "deny" });
  await card(page, "first").getByText("Denied by").waitFor();
  await page.mouse.click(point.x + 1, point.y);
  assert.match(await page.locator(".question").first().innerText(), /first\.test/);

  // Whatever else moves a button under the pointer, the click does not count.
  await card(page, "first").evaluate((it) => it.parentElement.prepend(it.nextElementSibling));
  await page.mouse.click(point.x, point.y);
  await page.getByText("moved under the pointer").waitFor();
  assert.deepEqual(posts, []);
  assert.ok(await waits(second));

  await visit(`runs/${second}`);
  await sees(/the run waits for approval of second\.test/);
  await page.setViewportSize({ width: 390, height: 700 });
  const isInReach = async (locator) => {
    const { x, y, width, height } = await locator.boundingBox();
    return x >= 0 && x + width <= 390 && y + height <= 700;
  };
  assert.ok((await page.locator("#side").boundingBox()).height < 120);
  assert.ok((await isInReach(button("Stop"))) && (await isInReach(page.getByText("the run waits for approval"))));
  await visit("runs");
  await page.getByRole("table").waitFor();
  assert.ok(await isInReach(button("Stop").first()));
  await visit("approvals");
  assert.ok(await isInReach(button("Deny")));
  await page.setViewportSize({ width: 1280, height: 1000 });

  await press("Allow always");
  await enterKey("0123");
  await page.getByText("That is not the action key").waitFor();
  assert.ok(await waits(second));
  await enterKey();
  await page.getByText("is now allowed for later runs").waitFor();
  const saved = await api(`/api/saved-hosts?workspace=${process.cwd()}`);
  assert.deepEqual(saved.hosts, [`second.test:${given.port}`]);
  assert.ok(!(await page.evaluate(() => JSON.stringify([localStorage, sessionStorage, location]))).includes(given.key));
  await card(page, "second").getByText("Allowed for this run by").waitFor();
  await card(other.page, "first").getByText("Denied by").waitFor();
  await card(other.page, "second").getByText("Allowed for this run by").waitFor();
  await other.page.close();

  const third = await ask("third", { approval: "4s" });
  await card(page, "third").getByText("Denied, since nobody answered in time").waitFor();

  // A finger does not hover, so a tap counts only for a button that has stood still for a while.
  const fourth = await ask("fourth");
  const deny = button("Deny", card(page, "fourth"));
  const tapAt = async (time) => {
    await page.clock.setFixedTime(time);
    await deny.dispatchEvent("pointerdown", { pointerType: "touch" });
    await deny.dispatchEvent("click", { detail: 1 });
  };
  const now = Date.now();
  await tapAt(now);
  await page.locator("main").evaluate((it) => (it.style.paddingTop = "90px"));
  await tapAt(now + 1000);
  await page.getByText("this “Deny” moved under the pointer").waitFor();
  assert.ok(await waits(fourth));
  await tapAt(now + 2000);
  await card(page, "fourth").getByText("Denied by").waitFor();

  await api("/api/runs/stop", {});
  await ended(third);
});
