//! The parts that pinfold's binary plays when pinfold itself starts it. They skip the argument parser, which
//! they would pay for at every launch.

use std::{env, io, path::Path, process::ExitCode};

use crate::{
    ipc, keeper,
    proxy::{git_helpers, helpers},
    runs::holder,
    sandbox::{backend::bwrap::live_mount, file_helper},
    sandbox::{canary, init},
    store::indexer,
};

/// `None` if this process was not started in a role.
pub fn play() -> Option<ExitCode> {
    let words: Vec<String> =
        env::args_os().skip(1).take(4).map(|word| word.to_string_lossy().into()).collect();
    let played = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [ipc::launch::ROLE, _id] => keeper::main(),
        [ipc::init::ROLE] => init::main(),
        [ipc::files::ROLE, job] => file_helper::main(job),
        [live_mount::ROLE] => live_mount::main(),
        [helpers::CONNECT_ROLE, host, port] => helpers::connect(host, port),
        [helpers::PASSWORD_ROLE, known, action] => helpers::password(known, action),
        [ipc::git::NOTICE_ROLE, number] => git_helpers::notice(number),
        [ipc::git::SIGN_ROLE, format, ..] => {
            let played = git_helpers::sign_or_verify(format, &env::args_os().skip(3).collect::<Vec<_>>());
            return Some(played.inspect_err(|error| super::print::say(error)).unwrap_or(ExitCode::FAILURE));
        }
        [indexer::ROLE] => indexer::main(),
        [holder::ROLE] => holder::main(),
        [canary::ROLE, directory, port, backend] => port
            .parse()
            .map_err(io::Error::other)
            .and_then(|port| super::print::line(canary::run(Path::new(directory), port, backend))),
        _ => return None,
    };
    Some(
        played
            .inspect_err(|error| super::print::say(error))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
    )
}
