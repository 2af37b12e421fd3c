//! The requests of a task's runs that are not its agent's. Pure.

use crate::model::{Mode, RunRequest};

/// A run of its own, so that git has the user's settings, filters and key as the agent's git does. The hooks that could
/// refuse are skipped, since this is to save work whatever its state.
const COMMIT: &str = r#"set -e
for marker in rebase-merge rebase-apply; do
    if [ -e "$(git rev-parse --git-path $marker)" ]; then echo "a rebase is under way; have the agent finish it" >&2; exit 1; fi
done
if [ -n "$(git ls-files --unmerged)" ]; then echo "some files have conflicts; have the agent resolve them" >&2; exit 1; fi
git add --all
if git diff --cached --quiet && [ ! -e "$(git rev-parse --git-path MERGE_HEAD)" ]; then echo "there is nothing to commit"; exit; fi
git commit --no-verify --message "$1""#;

/// A plain command with the policy and the variables of `request`.
pub fn in_place_of(request: RunRequest, command: Vec<String>) -> RunRequest {
    let RunRequest {
        policies,
        policy,
        env,
        caller_env,
        quiet_timeout_ms,
        timeout_ms,
        user,
        labels,
        umask,
        ..
    } = request;
    RunRequest {
        command,
        policies,
        policy,
        env,
        caller_env,
        quiet_timeout_ms,
        timeout_ms,
        user,
        labels,
        umask,
        ..RunRequest::default()
    }
}

pub fn committing(request: RunRequest, message: String) -> RunRequest {
    let command = ["sh", "-c", COMMIT, "commit", &message].map(String::from);
    RunRequest { mode: Some(Mode::Edit), ..in_place_of(request, command.into()) }
}
