//! Proves a backend by running the canary under it, through a real keeper.

use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::{OpenOptionsExt, fchown},
    path::Path,
    time::UNIX_EPOCH,
};

use super::{
    Launcher,
    internal::{InternalRun, Report},
    keeper_pool::LEASE,
    launcher::LaunchParams,
};
use crate::{
    ipc::launch::OwnPaths,
    model::{
        Account, Backend, Mode, Policy, RunId, SPEC_VERSION, SensitiveInputs, Spec, State, Timestamp,
        printable,
    },
    policy::{self, LayerError, Library},
    sandbox::{FEW_IN_PLACE, canary},
    sys::{disk, spawn},
};

/// The canary tests the host, and not whatever policies are installed on it.
struct BuiltInOnly;

impl Library for BuiltInOnly {
    fn load(&self, _: &str) -> Result<Option<Policy>, LayerError> {
        Ok(None)
    }

    fn names(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Runs the canary as `user`. The error says why the backend cannot be trusted.
pub async fn prove(launcher: &Launcher, backend: &Backend, user: Account) -> io::Result<()> {
    // Removing a checkout is the way to free a full disk, and that needs a sandbox.
    let _room = launcher.state.lend_task_room();
    let directory = launcher.state.path().join("canary");
    // A daemon that was killed at this point has left one.
    let _ = fs::remove_dir_all(&directory);
    let proven = run_canary(launcher, backend, user, &directory).await;
    let _ = fs::remove_dir_all(&directory);
    proven
}

async fn run_canary(
    launcher: &Launcher,
    backend: &Backend,
    user: Account,
    directory: &Path,
) -> io::Result<()> {
    disk::make_dirs(&directory.join("workspace"), 0o755)?;
    let names = [canary::WRITABLE, canary::READ_ONLY, canary::HIDDEN].map(String::from);
    for name in names.into_iter().chain(protected(backend)) {
        let file = File::options().write(true).create_new(true).mode(0o600).open(directory.join(name))?;
        fchown(file, Some(user.uid), None)?;
    }
    // With loopback down there is no port to reach, and port 0 stands in.
    let host_port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok();
    let port = host_port
        .as_ref()
        .and_then(|listener| listener.local_addr().ok())
        .map_or(0, |address| address.port());
    let spec = spec(backend, user, directory, port)?;

    // The canary's workspace is in the state directory, which is sealed to every other run.
    let params = LaunchParams {
        daily: Default::default(),
        revision: None,
        spec: &spec,
        values: SensitiveInputs::default(),
        backend,
        own: &OwnPaths::default(),
        settings: &Default::default(),
    };
    let mut canary_run = InternalRun::begin(launcher, params, &directory.join("run"))?;
    canary_run.wait(LEASE).await?;
    let Report { run, stdout, stderr } = canary_run.report(launcher)?;
    let said = printable(String::from_utf8_lossy(&[stdout, stderr].concat()).trim());
    let copied = fs::symlink_metadata(directory.join(canary::COPIED)).and_then(|found| found.modified());
    if copied.is_ok_and(|modified| modified == UNIX_EPOCH) {
        return Err(io::Error::other("the canary failed: it could change a protected file"));
    }
    if run.state == State::Succeeded && said == canary::PASSED {
        return Ok(());
    }
    Err(io::Error::other(match run.message {
        _ if !run.state.is_final() => {
            format!("the canary did not finish in {} seconds, or its keeper died", LEASE.as_secs())
        }
        Some(message) => printable(&message),
        None if said.is_empty() => "the canary ended without a verdict".into(),
        None => format!("the canary failed: {said}"),
    }))
}

/// Enough protected files that init binds them, where that is on trial.
fn protected(backend: &Backend) -> Vec<String> {
    if !backend.features().binds_in_init {
        return Vec::new();
    }
    let copied = (0..FEW_IN_PLACE).map(|more| format!("{}{}", canary::COPIED, "+".repeat(more)));
    copied.chain([canary::PROTECTED.into()]).collect()
}

fn spec(backend: &Backend, user: Account, directory: &Path, host_port: u16) -> io::Result<Spec> {
    let mut policy = Policy::default();
    policy.files.read.push(directory.join(canary::READ_ONLY).to_string_lossy().into());
    for name in protected(backend) {
        policy.files.protect.push(directory.join(name).to_string_lossy().into());
    }
    let rules = policy::layers(&BuiltInOnly, Mode::Edit, None, &[], Some(policy))
        .and_then(|layers| policy::merge(&layers));
    let command = [
        &*spawn::own_binary().to_string_lossy(),
        canary::ROLE,
        &directory.to_string_lossy(),
        &host_port.to_string(),
        backend.name(),
    ];
    Ok(Spec {
        root: None,
        workspace_is_new: false,
        version: SPEC_VERSION,
        id: RunId::random()?,
        serial: 0,
        created_at: Timestamp::now(),
        boot_id: String::new(),
        caller_uid: user.uid,
        caller_name: user.name.clone(),
        idempotency_key: None,
        digest: String::new(),
        user,
        backend: backend.name().into(),
        command: command.map(String::from).into(),
        assignment: None,
        cwd: directory.join("workspace"),
        workspace: None,
        workspace_inferred: false,
        lent: None,
        former_cwd: None,
        task: None,
        trace: None,
        mode: Mode::Edit,
        policies: Vec::new(),
        rules: rules.map_err(io::Error::other)?,
        umask: super::spec_builder::DEFAULT_UMASK,
        real_home: None,
        home: None,
        open_stdin: false,
        warnings: Vec::new(),
        terminal: None,
        pipes: Default::default(),
        attached_to: None,
        abandon_after: None,
        labels: Default::default(),
        spent_before: None,
        variables: Vec::new(),
        answers_approvals: false,
        own_policies: Default::default(),
        checkpoint: None,
    })
}
