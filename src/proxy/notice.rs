//! What the proxy tells its keeper, and asks of it.

use tokio::sync::oneshot;

use crate::{
    model::{DenialKind, Host},
    policy::network::Refusal,
};

/// The far end of a connection.
#[derive(Clone, Copy)]
pub enum Asker {
    Port(u16),
    /// The pid of the socat that carries it.
    Relay(i32),
    /// The port of a socket that looks up a name, or connects without the proxy.
    Socket(u16),
}

/// What was asked for, and by whom.
#[derive(Clone)]
pub struct Subject {
    pub kind: DenialKind,
    pub host: Host,
    /// A host and port, a request, or a push.
    pub target: String,
    pub asker: Asker,
}

pub enum Notice {
    /// The client gets no answer until the sender is dropped, so that it is still there to be named.
    Blocked(Subject, Refusal, oneshot::Sender<()>),
    Asked(Question),
    /// Why something failed, for a client that cannot be told.
    Warning(String),
    /// Says that a client does not trust the run's authority.
    Distrusted(String),
}

pub struct Question {
    pub subject: Subject,
    pub rule: String,
    /// The error says why not, as in "nobody answered in time".
    pub reply: oneshot::Sender<Result<(), String>>,
}
