//! The runs' cgroups, under one that was delegated to pinfold. Each run has `ID/keeper` and `ID/agent`, so that
//! a limit which kills the agent leaves the keeper to say so.

use std::{io, os::unix::fs::chown, path::Path, time::Duration};

use crate::{
    model::{Enforcement, RunId, Spec},
    sys::cgroup::Cgroup,
};

pub const KEEPER: &str = "keeper";
const AGENT: &str = "agent";
const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];
const CPU_PERIOD_MICROS: f64 = 100_000.0;

pub struct Cgroups {
    root: Cgroup,
    /// Without the controllers, cgroups still keep runs out of the daemon's unit.
    can_limit: bool,
}

impl Cgroups {
    pub fn open(path: &Path) -> io::Result<Self> {
        let root = Cgroup::at(path);
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", root.path().display()));
        let available = root.read("cgroup.controllers").map_err(named)?;
        let has = |controller: &&str| available.split_whitespace().any(|name| name == *controller);
        let can_limit = CONTROLLERS.iter().all(has) && enable_controllers(&root).is_ok();
        Ok(Self { root, can_limit })
    }

    pub fn enforcement(&self) -> Enforcement {
        if self.can_limit { Enforcement::Cgroup } else { Enforcement::Keeper }
    }

    /// Moves a run's keeper into place, and returns the cgroup for its agent if that has limits to offer.
    pub fn place(&self, spec: &Spec, keeper_pid: i32) -> io::Result<Option<Cgroup>> {
        let run = self.root.child(spec.id.as_str());
        run.child(KEEPER).create()?;
        run.child(KEEPER).add(keeper_pid)?;
        if !self.can_limit {
            return Ok(None);
        }
        // The root is made anew, without its controllers, whenever its unit restarts.
        enable_controllers(&self.root)?;
        enable_controllers(&run)?;
        let agent = run.child(AGENT);
        let limits = &spec.rules.limits;
        agent.create()?;
        if let Some(memory) = limits.memory {
            agent.write("memory.max", memory.0)?;
            agent.write("memory.oom.group", 1)?;
            // Swap would let the run past its limit. The file is absent where the kernel has none.
            if let Err(error) = agent.write("memory.swap.max", 0)
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(error);
            }
        }
        if let Some(processes) = limits.processes {
            // One more for init. The kernel refuses a number above its own limit on pids.
            agent.write("pids.max", (u64::from(processes) + 1).min(1 << 22))?;
        }
        if let Some(cpu) = limits.cpu {
            agent.write(
                "cpu.max",
                format!("{:.0} {CPU_PERIOD_MICROS}", (cpu * CPU_PERIOD_MICROS).max(1000.0)),
            )?;
        }
        // The keeper moves init. That takes write access to the target, and to the two cgroups' common parent.
        for cgroup in [&run, &agent] {
            chown(cgroup.path().join("cgroup.procs"), Some(spec.user.uid), None)?;
        }
        Ok(Some(agent))
    }

    /// Kills whatever is left of a run, and returns when it is gone.
    pub async fn empty(&self, id: &RunId) {
        let run = self.root.child(id.as_str());
        // cgroup.kill came with Linux 5.14. Before that, the end of init's pid namespace has to do.
        while run.is_populated() && run.write("cgroup.kill", 1).is_ok() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// One that is still busy is left for [`Self::remove_strays`].
    pub fn remove(&self, id: &RunId) {
        let _ = self.root.child(id.as_str()).remove();
    }

    pub fn remove_strays(&self, is_live: impl Fn(&RunId) -> bool) {
        for (name, _) in self.root.children() {
            if let Ok(id) = name.parse()
                && !is_live(&id)
            {
                self.remove(&id);
            }
        }
    }
}

fn enable_controllers(cgroup: &Cgroup) -> io::Result<()> {
    cgroup.write("cgroup.subtree_control", CONTROLLERS.map(|name| format!("+{name}")).join(" "))
}
