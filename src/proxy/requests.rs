//! Records each HTTP request that the proxy has judged, once its answer has begun or it is clear that none will.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
};

use hyper::StatusCode;

use crate::model::{EventKind, ProxiedRequest, Target, clip};

/// For the requests with a credential, and again for the others, so that those cannot crowd them out.
const MAX_RECORDED: u32 = 10_000;
const MAX_PATH: usize = 500;

pub struct RequestLog {
    /// It takes secrets out of the path.
    log: Box<dyn Fn(EventKind)>,
    open: RefCell<BTreeMap<u64, ProxiedRequest>>,
    begun: Cell<u64>,
    recorded: [Cell<u32>; 2],
}

/// A request that is under way. Dropping it records it.
pub struct OpenRequest {
    log: Rc<RequestLog>,
    number: u64,
}

impl RequestLog {
    pub fn new(log: impl Fn(EventKind) + 'static) -> Self {
        Self {
            log: Box::new(log),
            open: RefCell::default(),
            begun: Cell::new(0),
            recorded: Default::default(),
        }
    }

    pub(super) fn begin(self: &Rc<Self>, method: &str, target: &Target, path: &str) -> OpenRequest {
        let number = self.begun.replace(self.begun.get() + 1);
        let request = ProxiedRequest {
            method: clip(method, 30),
            host: target.host.to_string(),
            port: target.port,
            path: path.into(),
            status: None,
            credential: None,
        };
        self.open.borrow_mut().insert(number, request);
        OpenRequest { log: self.clone(), number }
    }

    /// At the end of the run.
    pub fn close(&self) {
        for request in self.open.take().into_values() {
            self.record(request);
        }
    }

    fn record(&self, request: ProxiedRequest) {
        let has_credential = request.credential.is_some();
        let recorded = &self.recorded[usize::from(has_credential)];
        recorded.set(recorded.get().saturating_add(1));
        if recorded.get() <= MAX_RECORDED {
            (self.log)(EventKind::Request(request));
        } else if recorded.get() == MAX_RECORDED + 1 {
            let with = if has_credential { "with" } else { "without" };
            let message =
                format!("{MAX_RECORDED} requests {with} a credential are recorded; later ones are not");
            (self.log)(EventKind::warning(message));
        }
    }

    /// A path fit for the log, once the secrets are out of it.
    pub fn shorten(path: &str) -> String {
        clip(path, MAX_PATH)
    }
}

impl OpenRequest {
    pub fn carries(&self, credential: &str) {
        if let Some(request) = self.log.open.borrow_mut().get_mut(&self.number) {
            request.credential.get_or_insert(credential.into());
        }
    }

    pub fn answered(self, status: StatusCode) {
        if let Some(request) = self.log.open.borrow_mut().get_mut(&self.number) {
            request.status = Some(status.as_u16());
        }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let request = self.log.open.borrow_mut().remove(&self.number);
        if let Some(request) = request {
            self.log.record(request);
        }
    }
}
