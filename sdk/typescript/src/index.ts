export { Pinfold } from "./client.js";
export { PinfoldError, Refused, Unreachable, type Options } from "./connection.js";
export type * as model from "./model.js";
export { Run } from "./run.js";
export { Command, Incomplete, Sandbox, outputOf, type ExecResult } from "./sandbox.js";
export { Task } from "./task.js";
