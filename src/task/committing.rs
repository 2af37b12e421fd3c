//! The request of the run that commits a task's checkout. Pure.

use crate::model::{Mode, RunRequest};

/// A run of its own, so that git has the user's settings, filters and key as the agent's git does. The hooks that could
/// refuse are skipped, since this is to save work whatever its state.
const COMMIT: &str = r#"# Commits the task's checkout.
set -e
for marker in rebase-merge rebase-apply; do
    if [ -e "$(git rev-parse --git-path $marker)" ]; then echo "a rebase is under way; have the agent finish it" >&2; exit 1; fi
done
if [ -n "$(git ls-files --unmerged)" ]; then echo "some files have conflicts; have the agent resolve them" >&2; exit 1; fi
git add --all
if git diff --cached --quiet && [ ! -e "$(git rev-parse --git-path MERGE_HEAD)" ]; then echo "there is nothing to commit"; exit; fi
git commit --no-verify --message "$1""#;

pub fn request(of_task: RunRequest, message: String) -> RunRequest {
    let command = ["sh", "-c", COMMIT, "commit", &message].map(String::from);
    RunRequest { mode: Some(Mode::Edit), ..of_task.for_command(command.into()) }
}
