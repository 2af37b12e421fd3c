// Opens the console in headless Chromium for one scenario, which uses it as a person would. A scenario runs in the
// workspace of the runs that it watches, and has the command line and the API beside the page.

const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const http = require("node:http");
const { promisify } = require("node:util");
const { chromium } = require("playwright-core");

const given = JSON.parse(process.env.GIVEN);
const PATIENCE_MS = 60_000;
const OFFLINE = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

const execute = async (program, ...words) => (await promisify(execFile)(program, words)).stdout;
const cli = (...words) => execute(given.binary, ...words);

/** A GET, or with a body a POST, to the daemon's socket. */
async function api(path, body) {
  const response = await new Promise((resolve, reject) => {
    const request = http.request(
      { socketPath: given.socket, path, method: body ? "POST" : "GET", agent: false },
      resolve,
    );
    request.on("error", reject).end(body && JSON.stringify(body));
  });
  const text = Buffer.concat(await response.toArray()).toString();
  assert.ok(response.statusCode < 300, `${path}: ${text}`);
  return JSON.parse(text);
}

const start = async (script, more) =>
  (await api("/api/runs", { command: ["sh", "-c", script], cwd: process.cwd(), ...more })).id;
const show = (id) => api(`/api/runs/${id}`);
const ended = (id) => api(`/api/runs/${id}/wait`, {});

/** Shell that waits until the scenario makes this file. */
const gate = (file) => `until [ -e ${file} ]; do sleep 0.05; done`;

async function until(what, condition) {
  for (const deadline = Date.now() + PATIENCE_MS; !(await condition());) {
    assert.ok(Date.now() < deadline, `gave up waiting until ${what}`);
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}

function toolsFor(page) {
  const button = (name, within = page) => within.getByRole("button", { name, exact: true });
  /** Moves onto a button from elsewhere. The console refuses a click if the page moves meanwhile, so this tries again. */
  async function press(name, within) {
    do {
      await page.evaluate(() => document.querySelector(".toast")?.remove());
      await page.mouse.move(0, 0);
      await button(name, within).and(page.locator(":not([aria-busy])")).click();
    } while (await page.getByText("moved under the pointer").count());
  }
  return {
    page,
    button,
    press,
    log: page.getByRole("log"),
    link: (name) => page.getByRole("link", { name }),
    section: (name) => page.getByRole("navigation", { name: "Sections" }).getByRole("link", { name }),
    sees: (text) => page.getByRole("main").getByText(text).first().waitFor(),
    visit: (address) => page.goto(`${given.url.split("#")[0]}#/${address}`),
    async enterKey(key = given.key) {
      await page.getByLabel("Action key", { exact: true }).fill(key);
      await page.keyboard.press("Enter");
    },
    /** Puts the mouse on an element, and returns where that is. */
    async pointAt(locator) {
      await page.mouse.move(0, 0);
      await locator.hover();
      const { x, y, width, height } = await locator.boundingBox();
      return { x: x + width / 2, y: y + height / 2 };
    },
  };
}

async function scenario(drive) {
  const browser = await chromium.launch({ executablePath: given.chromium, args: OFFLINE });
  try {
    const context = await browser.newContext({ viewport: { width: 1280, height: 1000 } });
    context.setDefaultTimeout(PATIENCE_MS);
    const faults = [];
    async function newTab() {
      const page = await context.newPage();
      page.on("pageerror", (error) => faults.push(error.message));
      page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
      page.on("console", (said) => /Content Security|Trusted|TypeError/.test(said.text()) && faults.push(said.text()));
      await page.goto(given.url);
      await page.getByText("This tab is an approver").waitFor();
      await page.getByText("agent sandbox ON").waitFor();
      return toolsFor(page);
    }
    const tab = await newTab();
    await drive({ ...tab, newTab }).catch(async (error) => {
      console.error(faults, (await tab.page.locator("body").innerText()).slice(0, 6000));
      throw error;
    });
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
}

module.exports = { api, cli, ended, execute, gate, given, scenario, show, start, until };
