//! Puts each change to a run's network rules into effect: in its proxy, its ports and its open connections.

use std::{
    cell::RefCell,
    io,
    rc::{Rc, Weak},
};

use super::{logger::RunLogger, ports::RunPorts};
use crate::{
    model::{EventKind, NetworkGrants, NetworkRules, Revision},
    policy::live::{self, LiveRules},
    proxy::Proxy,
};

pub struct LiveNetwork {
    logger: Rc<RunLogger>,
    /// The latest that came before the network was open.
    early_revision: RefCell<Option<Revision>>,
    open: RefCell<Option<OpenNetwork>>,
}

struct OpenNetwork {
    rules: LiveRules,
    ports: RunPorts,
    /// With the sandbox off there is none.
    proxy: Weak<Proxy>,
}

impl LiveNetwork {
    pub fn new(logger: &Rc<RunLogger>, revision: Option<Revision>) -> Rc<Self> {
        Rc::new(Self { logger: logger.clone(), early_revision: revision.into(), open: RefCell::default() })
    }

    pub fn open(&self, rules: &NetworkRules, ports: RunPorts, proxy: Weak<Proxy>) -> io::Result<()> {
        let mut network = OpenNetwork { rules: LiveRules::new(rules.clone()), ports, proxy };
        self.update_ports(&mut network.ports, rules)?;
        self.open.replace(Some(network));
        if let Some(revision) = self.early_revision.take() {
            self.revise(revision);
        }
        Ok(())
    }

    pub fn grant(&self, grants: &NetworkGrants, is_held: bool) -> Result<(), String> {
        let mut open = self.open.borrow_mut();
        let Some(network) = open.as_mut().filter(|_| *grants != NetworkGrants::default()) else {
            return Ok(());
        };
        let proxy =
            network.proxy.upgrade().ok_or("the run has no sandbox, so it has no network rules to change")?;
        let names_ports = !grants.forward.is_empty() || !grants.publish.is_empty();
        if names_ports && !network.ports.can_open_more() {
            return Err(
                "this sandbox cannot open a port in a live run; start another with --publish or --forward"
                    .into(),
            );
        }
        let changed = network.rules.with(grants, is_held)?;
        let rules = changed.current().map_err(|error| error.to_string())?;
        if let Err(error) = self.update_ports(&mut network.ports, &rules) {
            let _ = self.update_ports(&mut network.ports, &proxy.rules());
            return Err(error.to_string());
        }
        network.rules = changed;
        proxy.rules.replace(rules.into());
        proxy.close_revoked();
        Ok(())
    }

    pub fn revise(&self, revision: Revision) {
        let mut open = self.open.borrow_mut();
        let Some(network) = open.as_mut() else {
            self.early_revision.replace(Some(revision));
            return;
        };
        let Some(proxy) = network.proxy.upgrade() else { return };
        let secrets = revision.secrets.clone();
        network.rules.revise(revision);
        // A revision adds no port, and only ports can make rules invalid.
        let Ok(rules) = network.rules.current() else { return };
        if let Err(error) = self.update_ports(&mut network.ports, &rules) {
            self.logger.event(&EventKind::warning(error));
        }
        let old_vault = proxy.vault();
        let (vault, mut changes) = old_vault.revised(&rules.credentials, &secrets);
        changes.extend(live::differences(&proxy.rules(), &rules));
        proxy.traffic.close_unless(|target, _| !vault.has_lost(&old_vault, target));
        proxy.vault.replace(vault.into());
        proxy.rules.replace(rules.into());
        proxy.close_revoked();
        for changes in changes.chunks(100) {
            self.logger.event(&EventKind::Revised { changes: changes.into() });
        }
    }

    fn update_ports(&self, ports: &mut RunPorts, rules: &NetworkRules) -> io::Result<()> {
        let before = ports.published();
        let updated = ports.update(rules);
        if ports.published() != before {
            self.logger.event(&EventKind::Published { ports: ports.published() });
        }
        updated
    }
}
