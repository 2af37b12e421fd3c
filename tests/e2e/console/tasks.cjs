// Three tasks on one repository, from `task new` through a conflict to merged.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { api, cli, execute, scenario } = require("./browser.cjs");

/** The agent does what a follow-up says, or else its own job. */
const AGENT = 'order=$(cat); eval "${order:-$0}"';
const JOBS = { one: "echo one > shared", two: "seq 200000; echo two > shared", three: "echo three > own" };

void scenario(async ({ page, button, enterKey, press, sees, visit }) => {
  const history = page.locator(".history");
  const status = (text) => page.locator(".heading .badge", { hasText: text }).waitFor();
  const task = (name) => api(`/api/tasks/${name}/wait`, {});
  const merge = async (name) => execute("git", "merge", "--no-edit", (await task(name)).branch);
  async function open(name) {
    await visit("tasks");
    await page
      .getByRole("row")
      .filter({ hasText: `team=${name}` })
      .getByRole("link")
      .click();
    await page.locator(".heading strong", { hasText: name }).waitFor();
  }
  async function send(label, message) {
    await page.getByLabel("Message").fill(message);
    await press(label);
    await page.waitForFunction(() => document.querySelector("textarea").value === "");
  }

  for (const [name, job] of Object.entries(JOBS)) {
    const flags = name === "one" ? [] : ["--auto-commit"];
    await cli("task", "new", "--name", name, "--label", `team=${name}`, ...flags, "--", "sh", "-c", AGENT, job);
    await open(name);
    await press("Run");
    if (name === "one") await enterKey();
    await button("Follow up").waitFor();
  }

  await open("one");
  await sees("1 uncommitted file");
  await send("Commit", "The first");
  await page.getByText("The branch lacks", { exact: true }).waitFor({ state: "detached" });
  await sees(`merge ${(await task("one")).branch}`);
  await merge("one");
  await merge("three");
  await assert.rejects(merge("two"));
  await execute("git", "merge", "--abort");

  await open("two");
  await status("complete");
  await press("Sync");
  await history.getByText("the checkout knows as pinfold/base").waitFor();
  await send("Follow up", "git rebase pinfold/base");
  await status("failed");
  await page.locator(".alert", { hasText: "Reason" }).getByText("exited with 1").waitFor();
  await history.getByText("failed exit code 1").first().waitFor();
  await send("Follow up", "echo both > shared; git add shared; GIT_EDITOR=true git rebase --continue");
  await page.locator(".line.added", { hasText: "+both" }).waitFor();
  await status("complete");
  await merge("two");
  // Work that appears while the question stands is not agreed to.
  const late = `${(await task("two")).checkout}/late`;
  await press("Clean up");
  await page.getByText("All of its work is in the repository").waitFor();
  fs.writeFileSync(late, "work");
  await button("Remove it").click();
  await page.getByText("got new work while the question stood").waitFor();
  fs.rmSync(late);
  await press("Clean up");
  await page.getByText("All of its work is in the repository").waitFor();
  await button("Remove it").click();
  await history.getByText("cleaned up").waitFor();
  assert.equal((await task("two")).checkout, null);

  // A follow-up waits for the live run, and can be taken back.
  await open("one");
  await send("Follow up", "sleep 600");
  await status("executing");
  await send("Follow up", "echo never > shared");
  await sees("Waiting follow-ups");
  await press("Cancel follow-up");
  await page.getByText("Waiting follow-ups").waitFor({ state: "detached" });
  await press("Stop");
  await history.getByText("follow up dropped").waitFor();
  assert.deepEqual((await task("one")).waiting, []);

  // The fourth round of rework starts nothing.
  for (let round = 1; round <= 4; round++) {
    await send("Request changes", "true");
    assert.equal((await task("one")).reworkRounds, Math.min(round, 3));
  }
  await status("needs human");
  await page.locator(".alert", { hasText: "Reason" }).waitFor();
});
