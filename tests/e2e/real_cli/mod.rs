//! The adapters against the real CLIs, which talk to the scripted model through pinfold's proxy. They need a large
//! download and some minutes, so `cargo test` ignores them and `cargo xtask agents` runs them.

mod budget;
mod failing;
mod git;
mod going_on;
mod interactive;
mod keys;
mod logins;
mod own_setup;
mod providers;
mod recording;
mod rig;
mod shims;
mod working;

use self::{
    budget::*, failing::*, git::*, going_on::*, interactive::*, keys::*, logins::*, own_setup::*,
    providers::*, rig::Cli, shims::*, working::*,
};

macro_rules! tests {
    ($cli:expr => $($test:ident),*) => {$(
        #[test]
        #[ignore = "`cargo xtask agents` runs it"]
        fn $test() {
            super::Cli::find($cli).inspect(|cli| super::$test(cli));
        }
    )*};
}

/// What every CLI must do, and then what this one must.
macro_rules! suite {
    ($name:ident $(: $($own:ident),*)?) => {
        mod $name {
            tests!(stringify!($name) =>
                tells_its_version_and_path,
                finishes_a_turn_with_a_tool_call,
                finishes_a_turn_under_landlock,
                works_as_a_shim_on_what_its_arguments_name,
                finishes_a_turn_over_tls_and_never_has_its_key,
                works_at_each_of_its_providers,
                resumes_without_counting_tokens_twice,
                resumes_an_interactive_session,
                starts_an_mcp_server_with_its_secret,
                reports_an_mcp_server_that_failed,
                takes_the_users_own_set_up,
                resumes_a_session_from_a_shared_home,
                says_that_it_has_no_credential,
                reports_an_api_error,
                is_ended_when_the_model_stalls,
                is_not_kept_alive_by_retries,
                is_ended_when_it_loops,
                is_stopped_at_a_token_limit,
                is_stopped_at_a_token_limit_on_a_terminal,
                gives_git_the_users_name_and_a_placeholder,
                follows_up_on_a_task_that_was_stopped,
                follows_up_on_a_task_whose_state_has_moved,
                leaves_no_process_when_stopped_in_a_tool
                $($(, $own)*)?
            );
        }
    };
}

suite!(claude:
    takes_turns_on_an_open_stdin,
    refuses_root,
    borrows_and_refreshes_the_users_login,
    serves_the_typescript_sdk,
    serves_the_python_sdk,
    works_in_a_worktree_of_its_own,
    waits_for_a_background_command,
    waits_for_a_monitor,
    waits_for_a_background_subagent,
    waits_for_endless_work_or_a_wake_up_until_its_busy_limit,
    stops_at_its_own_budget,
    is_ended_when_it_loops_behind_noise
);
suite!(codex:
    serves_its_sdk,
    gives_way_to_pinfolds_sandbox_under_landlock,
    goes_on_through_many_searches,
    borrows_and_refreshes_the_users_login
);
suite!(copilot: speaks_acp, works_for_an_editor, waits_for_a_background_command);
suite!(gemini: speaks_acp, works_for_an_editor);
suite!(opencode:
    speaks_acp, works_for_an_editor,
    goes_on_after_a_stop_with_a_call,
    goes_on_after_compacting_a_full_context,
    goes_on_in_a_call_that_outlasts_its_quiet_limit,
    goes_on_after_an_overflow
);
