// What surrounds every view: the sections, the sandbox line, and word of an outage or a waiting approval.

import { action } from "./action.js";
import { ApiError, get, repeat, search } from "./api.js";
import { approver } from "./approver.js";
import { byId, draw, h } from "./dom.js";
import { count } from "./format.js";
import { gaps } from "./gaps.js";
import { sentence } from "./parts.js";

const SECTIONS = { runs: "Runs", tasks: "Tasks", approvals: "Approvals", adapters: "Adapters", usage: "Usage" };

/** @type {Host | null} */
let host = null;
/** @type {ApiError | null} */
let outage = null;
let section = "runs";

/** @param {string} name */
export function enterSection(name) {
  section = name;
  render();
}

export function startShell() {
  const look = async () => {
    [host, outage] = [await get("/api/host"), null];
    render();
  };
  repeat(1000, null, look, (error) => {
    outage = error instanceof ApiError ? error : outage;
    render();
  });
  approver.addEventListener("change", render);
}

/** This request starts a private daemon, if there is none. */
export const wakeDaemon = () => get("/healthz");

function render() {
  const waiting = approver.pending?.length ?? 0;
  document.title = waiting ? `(${waiting}) pinfold` : "pinfold";
  document.body.dataset.outage = outage?.code ?? "";
  draw(byId("side"), side(waiting));
  draw(byId("sandbox"), host && sandbox(host.sandbox));
  const asking = waiting > 0 && section !== "approvals";
  draw(
    byId("alerts"),
    outage && outageAlert(outage),
    host?.draining && alert("warn", "The daemon is draining", "It takes no new runs."),
    asking && alert("warn", `${count(waiting, "request")} for approval`, "", h("a", { href: "#/approvals" }, "Review")),
  );
}

/** @param {number} waiting */
function side(waiting) {
  /** @type {Record<string, number>} */
  const counts = { runs: host ? host.runs.running + host.runs.queued : 0, approvals: waiting };
  const links = Object.entries(SECTIONS).map(([name, label]) => {
    const number = counts[name] > 0 && h(`span.count.${name === "runs" ? "live" : "warn"}`, {}, String(counts[name]));
    return h("a", { href: `#/${name}`, "aria-current": name === section && "page" }, label, number);
  });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const address = `#/search${search({ q: /** @type {HTMLInputElement} */ (byId("words")).value.trim() })}`;
    // The same words may find more by now.
    if (location.hash === address) dispatchEvent(new Event("hashchange"));
    else location.hash = address;
  };
  const box = h("input", { id: "words", type: "search", placeholder: "Search runs  /", "aria-label": "Search runs" });
  const role = approver.pending
    ? [h("strong.good", {}, "This tab is an approver"), "While it is open, runs that ask wait for your answer."]
    : [h("strong.plain", {}, "Not connected"), "This tab is not an approver now."];
  return [
    h("div.brand", {}, h("img", { src: "/icon.svg", alt: "" }), "pinfold", h("small", {}, host?.version)),
    h("form", { role: "search", onsubmit }, box),
    h("nav", { "aria-label": "Sections" }, links),
    h("p.role", {}, role),
  ];
}

/** @param {Host["sandbox"]} status */
const sandbox = ({ state, note, gaps: names, hint }) =>
  h(
    `div.sandbox.${state === "on" ? "good" : "bad"}`,
    {},
    h("strong", {}, note),
    gaps("Gaps ", names),
    hint && h("p", {}, sentence(hint)),
  );

/** @param {string} tone @param {string} title @param {string} detail @param {Child} [remedy] */
const alert = (tone, title, detail, remedy) =>
  h(`div.alert.${tone}`, { "data-key": title }, h("strong", {}, title), h("span", {}, sentence(detail)), remedy);

/** @param {ApiError} error */
function outageAlert({ code, message }) {
  if (code === "wrong_token")
    return alert("bad", "This page needs its token", "Open the whole address that `pinfold ui` printed.");
  if (code === "no_console")
    return alert("bad", "The console has ended", "Run `pinfold ui` again, and open its new address.");
  if (code !== "no_daemon") return alert("bad", "The daemon refuses", message);
  const detail = "Runs go on through a restart. This page reconnects by itself, and is out of date until then.";
  return alert("warn", "The daemon is away", detail, action("Try now", "small", "daemon", wakeDaemon));
}
