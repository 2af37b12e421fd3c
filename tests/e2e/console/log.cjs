// Reading a log: whole lines, scrolling while the run writes, and the way in from a search.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { ended, gate, scenario, start, until } = require("./browser.cjs");

void scenario(async ({ page, button, link, log, sees, visit }) => {
  const open = (file) => fs.writeFileSync(file, "");
  const top = () => log.evaluate((it) => it.scrollTop);
  const rows = () => log.locator("pre").allTextContents();
  const numbers = async () => (await rows()).join("").trim().split("\n").map(Number);

  // The output is cut in a word, in an escape sequence and in a character.
  const pieces = await start(String.raw`printf 'one\nha'; ${gate("a")}; printf 'lf x\033[3'; ${gate("b")}
    printf '1mred\033[0m y\303'; ${gate("c")}; printf '\251\n'`);
  await visit(`runs/${pieces}`);
  for (const [file, text] of Object.entries({ a: "one\nha", b: "one\nhalf x", c: "one\nhalf xred y" })) {
    await until(`the log has ${text}`, async () => (await rows()).join("") === text);
    open(file);
  }
  await log.getByText("succeeded").waitFor();
  assert.deepEqual(await rows(), ["one\n", "half xred yé\n"]);

  // A small scroll stops the following, and so does a hand on the slider.
  const live = await start(
    `seq 20000; ${gate("d")}; seq 20001 20010; ${gate("e")}; seq 20011 20020; ${gate("f")}; seq 20021 90000`,
  );
  await visit(`runs/${live}`);
  await log.getByText(/^20000$/m).waitFor();
  await page.getByRole("slider").hover();
  await page.mouse.down();
  await button("Follow").waitFor();
  open("d");
  await sees(/more events? below/);
  assert.equal((await numbers()).at(-1), 20000);
  await page.mouse.up();
  await button("Follow").click();
  await log.getByText(/^20010$/m).waitFor();
  await until("the log is at its end", () =>
    log.evaluate((it) => it.scrollTop > 0 && it.scrollHeight - it.scrollTop - it.clientHeight < 2),
  );
  const bottom = await top();
  await log.evaluate((it) => (it.scrollTop -= 5));
  await button("Follow").waitFor();
  open("e");
  await sees(/more events? below/);
  assert.equal(await top(), bottom - 5);

  // The run ends far ahead. Scrolling on gives the next line, and leaves none out.
  open("f");
  await ended(live);
  await sees("exit code 0");
  await sees(/more events? below/);
  assert.equal((await numbers()).at(-1), 20010);
  await log.evaluate((it) => (it.scrollTop = it.scrollHeight));
  await log.getByText(/^20011$/m).waitFor();
  // The last line of what is held may not have its end yet.
  const read = (await numbers()).slice(0, -1);
  assert.ok(read.includes(20010) && read.every((number, at) => number === read[0] + at));
  const isInView = (text) =>
    log.evaluate((it, text) => {
      const row = [...it.querySelectorAll("pre")].find((pre) => pre.textContent.includes(text));
      return Math.abs(row.getBoundingClientRect().bottom - it.getBoundingClientRect().bottom) < 100;
    }, text);
  assert.ok(await isInView("20010\n"));

  const search = async (words) => {
    await page.getByRole("searchbox").fill(words);
    await page.keyboard.press("Enter");
  };
  await search("walrus");
  await sees("0 runs with “walrus”");
  await sees("does not cover the middle of a long run");
  const long = await start("seq 9000; echo the wal$(echo rus) 数据库连接失败; seq 70000");
  await ended(long);
  await search("walrus");
  await link(long).click();
  const match = log.locator("mark");
  assert.equal(await match.textContent(), "walrus");
  const [marked, view] = [await match.boundingBox(), await log.boundingBox()];
  assert.ok(marked.y > view.y && marked.y < Math.min(1000, view.y + view.height));
  await search("连接");
  await sees("1 run with “连接”");
  await link(long).click();
  assert.equal(await match.textContent(), "连接");
  await search(pieces);
  await sees(`1 run with “${pieces}”`);
});
