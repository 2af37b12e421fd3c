// One task: where it stands, what can be done with it, its history and its diff.

import { action, confirmed, toast } from "../action.js";
import { get, post, remove } from "../api.js";
import { diffView, tally } from "../diff.js";
import { draw, h } from "../dom.js";
import { clock, commandLine, count, dollars, isWorking, labelsOf, title, worker } from "../format.js";
import { History } from "../history.js";
import { postWithKey } from "../key.js";
import { asked, badge, chips, facts, failure, heading, keep, link, loading, panel, sentence } from "../parts.js";
import { plain } from "../text.js";

/** @param {string} tone @param {string} lead @param {string} text @param {Child} [remedy] */
const notice = (tone, lead, text, remedy) =>
  h(`div.alert.${tone}`, { "data-key": lead }, h("strong", {}, lead), h("span", {}, sentence(plain(text))), remedy);

/** @param {Task} task */
function standing(task) {
  const { reason, branchLacks, runId, spent } = task;
  const why = runId && h("a", { href: `#/runs/${runId}` }, "Open the run");
  const known = facts({
    Repository: h("code", {}, task.repo),
    Branch: [h("code", {}, task.branch), " from ", h("code", {}, task.base)],
    Checkout: task.checkout ? h("code", {}, task.checkout) : "None. The next run makes one",
    Labels: labelsOf(task).length > 0 && chips(labelsOf(task)),
    Rework: task.reworkRounds > 0 && count(task.reworkRounds, "round"),
    Spent: spent.tokens > 0 && `${count(spent.tokens, "token")}, ${dollars(spent.costUsd)}`,
    "To merge": task.head && h("code", {}, commandLine(["git", "-C", task.repo, "merge", task.branch])),
  });
  return [
    reason && notice(task.agentStatus === "failed" ? "bad" : "warn", "Reason", reason, why),
    branchLacks && notice("warn", "The branch lacks", branchLacks),
    h("div.card.panel", { "data-key": "facts" }, known, asked(task)),
  ];
}

/** @param {string} id */
async function cleanUp(id) {
  const path = `/api/tasks/${id}/cleanup-worktree`;
  const hasUnsaved = async () => /** @type {{unsaved: boolean}} */ (await postWithKey(`${path}?dryRun=true`)).unsaved;
  const unsaved = await hasUnsaved();
  const detail = unsaved
    ? "The checkout has work that is nowhere else. Its uncommitted files will be lost."
    : "All of its work is in the repository. The next run makes a new checkout.";
  if (!(await confirmed("Remove the checkout?", detail, "Remove it"))) return;
  if (!unsaved && (await hasUnsaved())) throw new Error("the checkout got new work while the question stood, and is kept");
  await postWithKey(path);
}

/** The diff, which runs git in a sandbox, so it is read when the task changes and on request. */
class TaskDiff {
  #turn = 0;
  #bar = h("div.tools");
  #files = h("div", {}, loading());
  element = h("div.view", { hidden: true }, this.#bar, this.#files);

  /** @param {string} id @param {AbortSignal} signal */
  async read(id, signal) {
    const turn = ++this.#turn;
    this.element.hidden = false;
    /** @type {Diff | Error} */
    const diff = await get(`/api/tasks/${id}/diff`, signal).catch((error) => error);
    if (turn !== this.#turn) return;
    const summary = !(diff instanceof Error) && [
      tally(diff),
      h("span.muted", {}, `in ${count(diff.files.length, "file")}, at ${clock(new Date().toISOString())}`),
      diff.truncated && h("span.badge.warn", {}, "cut short"),
    ];
    const refresh = action("Refresh", "small", id, () => this.read(id, signal));
    draw(this.#bar, h("h2", {}, "Changes"), summary, h("div.actions", {}, refresh));
    this.#files.replaceChildren(diff instanceof Error ? failure(diff) : diffView(diff));
  }
}

/** @param {Place} place */
export function task({ root, id, signal }) {
  const attributes = { rows: "2", "aria-label": "Message", placeholder: "A message for the agent, or for a commit" };
  const box = /** @type {HTMLTextAreaElement} */ (h("textarea", attributes));
  const [top, buttons, below] = [h("div.view"), h("div.actions"), h("div.view")];
  // Outside what is drawn again, so that a message survives while it is typed.
  const composer = h("div.card.panel", { hidden: true }, box, buttons);
  const [past, diff] = [new History(signal), new TaskDiff()];
  root.append(top, composer, below, diff.element);
  let version = "";

  /** @param {string} label @param {string} tone @param {() => Promise<unknown>} act @param {string} subject */
  const button = (label, tone, act, subject = id) => action(label, tone, subject, () => act().finally(refresh));

  /** @param {string} route @param {string} field @param {boolean} isOptional */
  async function sendMessage(route, field, isOptional = false) {
    const text = box.value;
    if (!text.trim() && !isOptional) {
      box.focus();
      return toast("Write a message first.");
    }
    await postWithKey(`/api/tasks/${id}/${route}`, text.trim() ? { [field]: text } : {});
    if (box.value === text) box.value = "";
  }

  /** @param {Task} task */
  function actions(task) {
    const followUp = button("Follow up", "primary", () => sendMessage("follow-up", "message"));
    const sync = button("Sync", "normal", () => postWithKey(`/api/tasks/${id}/sync`));
    if (isWorking(task)) return [followUp, h("span.muted", {}, "A follow-up waits until the live run ends.")];
    if (!task.runs.length) return [button("Run", "primary", () => postWithKey(`/api/tasks/${id}/run`)), sync];
    return [
      followUp,
      button("Request changes", "normal", () => sendMessage("request-changes", "note")),
      task.checkout && button("Commit", "normal", () => sendMessage("commit", "message", true)),
      sync,
      task.checkout && button("Clean up", "danger", () => cleanUp(id)),
    ];
  }

  /** @param {Task["waiting"][0]} followUp */
  const waitingItem = (followUp) =>
    h(
      "div.item",
      { "data-key": followUp.id },
      h("pre.quote", {}, followUp.message),
      button("Cancel follow-up", "small", () => remove(`/api/tasks/${id}/follow-ups/${followUp.id}`), followUp.id),
    );

  const refresh = keep(top, signal, 1000, async () => {
    /** @type {Task} */
    const task = await get(`/api/tasks/${id}`, signal);
    id = task.id;
    const now = [task.updatedAt, task.agentStatus, task.runState].join();
    if (version !== now) void diff.read(id, signal);
    version = now;
    await past.catchUp(task);
    const about = [badge(task.agentStatus), link("tasks", id), task.name && h("strong", {}, task.name), worker(task)];
    const canStop = isWorking(task) || task.waiting.length > 0;
    composer.hidden = false;
    draw(buttons, actions(task));
    draw(
      below,
      task.waiting.length > 0 && panel("Waiting follow-ups", task.waiting.map(waitingItem)),
      panel("History", h("div.history", { tabindex: "0" }, past.rows())),
    );
    return [
      heading(title(task), about, canStop && button("Stop", "danger", () => post(`/api/tasks/${id}/stop`))),
      standing(task),
    ];
  });
}
