//! Makes from a run's row in the index what can stand in for a spec that is lost. It is enough to list, follow and
//! stop the run, and to keep its idempotency key. No run is ever started from one.

use super::{Index, StoreError, summary::run_in};
use crate::{
    model::{
        Account, AgentSpec, CheckpointNeed, Limits, Rules, Run, RunId, SPEC_VERSION, Size, Span, Spec,
        TerminalSize,
    },
    sys::user,
};

impl Index {
    pub fn stand_in(&self, id: &RunId, boot_id: &str) -> Result<Option<(Spec, Run)>, StoreError> {
        let sql = "SELECT serial, caller, key, digest, run FROM runs WHERE id = ?";
        let mut found: Vec<_> = self.rows(sql, [id.as_str()], |row| {
            let run = run_in(row, 4)?;
            let caller_uid = row.get(1)?;
            let spec = Spec {
                root: None,
                workspace_is_new: false,
                version: SPEC_VERSION,
                id: id.clone(),
                serial: row.get(0)?,
                created_at: run.created_at,
                boot_id: boot_id.into(),
                caller_uid,
                caller_name: run.caller.clone(),
                idempotency_key: row.get(2)?,
                digest: row.get(3)?,
                user: account(&run.user, caller_uid),
                backend: run.sandbox.backend.clone(),
                command: run.command.clone(),
                assignment: assignment(&run),
                cwd: run.cwd.clone(),
                workspace: Some(run.workspace().into()),
                workspace_inferred: false,
                lent: None,
                former_cwd: None,
                task: run.task.clone(),
                trace: None,
                mode: run.mode,
                policies: run.policies.clone(),
                rules: Rules { limits: limits(&run), ..Rules::default() },
                umask: 0,
                real_home: None,
                home: None,
                open_stdin: true,
                warnings: Vec::new(),
                terminal: run.tty.then(TerminalSize::default),
                pipes: Default::default(),
                attached_to: None,
                abandon_after: None,
                labels: run.labels.clone(),
                spent_before: None,
                variables: Vec::new(),
                answers_approvals: false,
                own_policies: Default::default(),
                checkpoint: run.checkpoints.map(|_| CheckpointNeed::Optional),
            };
            Ok((spec, run))
        })?;
        Ok(found.pop())
    }
}

fn account(name: &str, caller_uid: u32) -> Account {
    match user::find(name) {
        Ok(Some(account)) => account,
        _ => Account {
            name: name.into(),
            uid: caller_uid,
            gid: caller_uid,
            groups: Vec::new(),
            home: None,
            tenant: None,
        },
    }
}

fn assignment(run: &Run) -> Option<AgentSpec> {
    Some(AgentSpec {
        adapter: run.adapter.clone()?,
        agent: run.agent.clone(),
        stream: run.stream.unwrap_or_default(),
        model: run.model.clone(),
        prompt: run.prompt.clone(),
        ..AgentSpec::default()
    })
}

fn limits(run: &Run) -> Limits {
    let limits = &run.limits;
    Limits {
        quiet: limits.quiet_timeout_ms.and_then(Span::from_millis),
        busy: limits.busy_timeout_ms.and_then(Span::from_millis),
        wall: limits.timeout_ms.and_then(Span::from_millis),
        grace: Span::from_millis(limits.grace_ms).unwrap_or_default(),
        memory: limits.memory_bytes.map(Size),
        processes: limits.processes,
        cpu: limits.cpu,
        output: limits.output_bytes.map(Size),
        ..Limits::default()
    }
}
