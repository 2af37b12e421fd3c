//! Builds the parts that handle runs, and connects them.

use std::sync::Arc;

use super::{
    Admission, Approvals, CallerPermits, ChosenBackend, InternalRuns, Launcher, RunControl, RunReader,
    RunRecorder, RunStore, Scheduler, SpecBuilder,
    admission::Counters,
    assign::Assigner,
    checkpoints::Checkpoints,
    driver::Drivers,
    held::HeldChangeReview,
    inspect::Inspector,
    metrics::Metrics,
    probe::Probes,
    recover, {Execs, LiveGrants},
};
use crate::{config::PolicyDir, store::StoreError};

/// What the daemon decides at start-up, and no reload changes.
pub struct RunsConfig {
    pub policies: PolicyDir,
    pub backend: ChosenBackend,
    /// Whether runs are other users', as under `serve --system`.
    pub system: bool,
}

pub struct Runs {
    pub store: Arc<RunStore>,
    pub launcher: Arc<Launcher>,
    pub scheduler: Arc<Scheduler>,
    pub permits: Arc<CallerPermits>,
    pub reader: Arc<RunReader>,
    pub control: Arc<RunControl>,
    pub execs: Execs,
    pub grants: Arc<LiveGrants>,
    pub approvals: Arc<Approvals>,
    pub metrics: Arc<Metrics>,
    pub recorder: Arc<RunRecorder>,
    pub specs: Arc<SpecBuilder>,
    pub admission: Arc<Admission>,
    pub internal: Arc<InternalRuns>,
    pub probes: Arc<Probes>,
    pub inspector: Arc<Inspector>,
    pub held: Arc<HeldChangeReview>,
    pub checkpoints: Arc<Checkpoints>,
}

impl Runs {
    /// Builds the parts, and takes up the stored runs. No queued run starts until the scheduler has its settings.
    /// Blocks.
    pub fn recover(store: RunStore, launcher: Launcher, config: RunsConfig) -> Result<Self, StoreError> {
        let RunsConfig { policies, backend, system } = config;
        let found = recover::scan(&store)?;

        let store = Arc::new(store);
        let launcher = Arc::new(launcher);
        let scheduler = Arc::new(Scheduler::default());
        let permits = Arc::new(CallerPermits::default());
        let reader = Arc::new(RunReader::new(scheduler.clone(), store.clone()));
        let control = Arc::new(RunControl { scheduler: scheduler.clone(), store: store.clone() });
        let metrics = Arc::new(Metrics::new(scheduler.clone()));
        let recorder = Arc::new(RunRecorder {
            scheduler: scheduler.clone(),
            store: store.clone(),
            launcher: launcher.clone(),
            metrics: metrics.clone(),
        });
        let confined = backend.as_ref().is_ok_and(|backend| backend.features().confines);
        let specs = Arc::new(SpecBuilder {
            assigner: Assigner { reader: reader.clone(), store: store.clone(), system, confined },
            launcher: launcher.clone(),
            policies,
            backend: backend.clone(),
            boot_id: store.boot_id.clone(),
            system,
        });
        let drivers = Arc::new(Drivers {
            scheduler: scheduler.clone(),
            store: store.clone(),
            launcher: launcher.clone(),
            backend: backend.clone(),
            recorder: recorder.clone(),
            metrics: metrics.clone(),
            specs: specs.clone(),
        });
        let execs = Execs { control: control.clone(), reader: reader.clone() };
        let grants = Arc::new(LiveGrants { control: control.clone(), specs: specs.clone() });
        let approvals =
            Arc::new(Approvals::new(scheduler.clone(), reader.clone(), control.clone(), grants.clone()));
        let admission = Arc::new(Admission {
            specs: specs.clone(),
            scheduler: scheduler.clone(),
            store: store.clone(),
            reader: reader.clone(),
            drivers: drivers.clone(),
            state_dir: launcher.state.path().into(),
            counters: Counters::after(found.last_serial).into(),
        });
        let internal = Arc::new(InternalRuns::new(
            scheduler.clone(),
            launcher.clone(),
            backend.clone(),
            permits.clone(),
        ));
        let probes = Arc::new(Probes::new(scheduler.clone(), specs.clone(), internal.clone()));
        let inspector = Arc::new(Inspector {
            scheduler: scheduler.clone(),
            specs: specs.clone(),
            launcher: launcher.clone(),
            backend,
            permits: permits.clone(),
        });
        let held = Arc::new(HeldChangeReview {
            scheduler: scheduler.clone(),
            store: store.clone(),
            launcher: launcher.clone(),
            permits: permits.clone(),
        });

        let checkpoints = Arc::new(Checkpoints {
            scheduler: scheduler.clone(),
            store: store.clone(),
            reader: reader.clone(),
            launcher: launcher.clone(),
            permits: permits.clone(),
            system,
        });
        recover::Recovery { store: &store, recorder: &recorder, drivers: &drivers }.take_up_all(found);
        Ok(Self {
            store,
            launcher,
            scheduler,
            permits,
            reader,
            control,
            execs,
            grants,
            approvals,
            metrics,
            recorder,
            specs,
            admission,
            internal,
            probes,
            inspector,
            held,
            checkpoints,
        })
    }
}
