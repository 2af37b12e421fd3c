// What each of a sandbox's gaps means. docs/backends.md has the whole of it.

import { h } from "./dom.js";
import { chips } from "./parts.js";

/** @type {Record<string, string>} */
const MEANINGS = {
  files: "The run can read and write whatever its user can.",
  deny: "A denied path may be within the run’s reach.",
  protect: "Protected files are only watched. The run can change them, and pinfold records the change.",
  network: "The run can reach the network without the proxy.",
  processes: "The run can see the host’s processes.",
  seccomp: "The run’s system calls are not filtered.",
  no_privileges: "The run can gain privileges, as through a setuid program.",
  environment: "The run’s environment is not cleaned.",
  tree_kill: "Some of the run’s processes may outlive it.",
  root_user: "The run has uid 0, so it owns root’s files in every granted path.",
  glob_at_launch: "A glob in deny or protect is expanded once. It does not cover a file that appears later.",
  linked_path: "A denied path goes through a symbolic link that the run can replace.",
  absent_path:
    "A denied or protected path does not exist yet, so no mount covers it. If the path appears, the run can read and " +
    "change it, and pinfold records the change. Most runs have this gap.",
  replaced_by_host: "A mount covers a single file, and disappears if a program outside the sandbox replaces the file.",
  shared_proc: "The run sees the host’s processes and their command lines, but not their environment or memory.",
  shared_shm: "The run shares POSIX shared memory and semaphores with the host.",
  shared_loopback: "The proxy listens on the host’s loopback, where other users can connect.",
  metadata:
    "The run can learn the names of files that it cannot read. Under Landlock, it can change their mode and times.",
  signals: "The run can signal its user’s other processes.",
  trust_service: "macOS fetches the addresses that a certificate names for the run, without the proxy.",
  host_ports: "The run’s ports are the host’s, so the run can reach the host’s servers on them.",
};

/** The names, which open to their meanings. @param {string} label @param {string[]} names */
export function gaps(label, names) {
  const meaning = (/** @type {string} */ name) =>
    h("p", {}, h("code", {}, name), ": ", MEANINGS[name] ?? "See docs/backends.md.");
  return names.length > 0 && h("details.gaps", {}, h("summary", {}, label, chips(names)), names.map(meaning));
}
