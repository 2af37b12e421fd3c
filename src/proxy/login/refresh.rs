//! A run's request for new tokens. A refresh token works only once, so one process at a time sends it, and the new
//! one is in the user's file before anyone else has a turn.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Request, StatusCode,
    header::{self, HeaderValue},
    http::request::Parts,
};
use serde_json::{Value, json};
use tokio::{
    sync::Mutex,
    task::spawn_local,
    time::{sleep, timeout},
};

use super::{
    file::{LoginFile, REFRESH, mark},
    lent::{Login, signed_out},
    lock,
};
use crate::{
    proxy::{
        client::ProxyClient,
        forward::ServerConnection,
        http::{ProxyBody, ProxyReply, reply, sentence},
    },
    sys::disk,
};

const JSON: &str = "application/json";
const MAX_BODY: usize = 64 << 10;
const EXCHANGE_TIME: Duration = Duration::from_secs(30);
/// Long enough for the lock of a process that died to go stale.
const LOCK_TIME: Duration = Duration::from_secs(90);
const WRITE_LOCK_TIME: Duration = Duration::from_secs(5);
/// For a CLI outside, which has just spent the token, to save the new one.
const OUTSIDE_TIME: Duration = Duration::from_secs(2);

/// A keeper has one run, whose refreshes take turns.
static TURN: Mutex<()> = Mutex::const_new(());
/// Held from when the old refresh token is sent until the new one is saved.
static UNSAVED: Mutex<()> = Mutex::const_new(());

/// Waits for a refresh that is under way, and lets no other begin. To exit before that would sign the user out.
pub async fn finish() {
    std::mem::forget(UNSAVED.lock().await);
}

/// Answers a request to the token endpoint. One without a placeholder is not about the user's login.
pub async fn refresh(
    client: &Rc<ProxyClient>,
    connection: &ServerConnection,
    login: &Rc<Login>,
    head: Parts,
    body: ProxyBody,
) -> ProxyReply {
    let Ok(Ok(body)) = timeout(EXCHANGE_TIME, Limited::new(body, MAX_BODY).collect()).await else {
        return sentence(StatusCode::BAD_REQUEST, "a request for a token must come whole, in up to 64 KiB");
    };
    let body = body.to_bytes();
    let asked: Value = serde_json::from_slice(&body).unwrap_or_default();
    if !asked[REFRESH].as_str().is_some_and(|token| token.contains(&mark(REFRESH))) {
        return connection.exchange(client, Request::from_parts(head, whole(body)), Vec::new()).await;
    }
    if asked["grant_type"] != REFRESH {
        return sentence(StatusCode::FORBIDDEN, "your own login can only be refreshed, and not exchanged");
    }
    let (client, login, turn) = (client.clone(), login.clone(), TURN.lock().await);
    // In a task of its own, which goes on if the client hangs up.
    let task = spawn_local(async move {
        let _turn = turn;
        renew(&client, &login, head, &asked).await.unwrap_or_else(|error| {
            let failure = format!("cannot refresh the login in {:?}: {error}", login.users.path);
            client.proxy.warn(failure.clone());
            sentence(StatusCode::BAD_GATEWAY, failure)
        })
    });
    task.await.unwrap_or_else(|_| sentence(StatusCode::BAD_GATEWAY, "the run is ending"))
}

async fn renew(
    client: &Rc<ProxyClient>,
    login: &Login,
    head: Parts,
    asked: &Value,
) -> io::Result<ProxyReply> {
    let (path, subscription) = (&login.users.path, &login.users.subscription);
    let directory = path.parent().unwrap_or(path).canonicalize()?;
    // The lock on the directory itself is among pinfold's runs.
    let names = [&["{}".into()], &subscription.refresh_locks[..]].concat();
    let _locks = lock::take_all(&directory, &names, LOCK_TIME).await?;
    let before = login.read()?;
    if asked[REFRESH].as_str() != before.placeholder(REFRESH).as_deref() && before.is_fresh() {
        return Ok(answer_from(&before));
    }
    // No token is spent unless its successor can be saved.
    let draft = Draft::beside(&path.canonicalize()?, before.json.to_string().len() + MAX_BODY)?;
    let _unsaved = UNSAVED.lock().await;
    let connection = ServerConnection::new(subscription.token_host.clone(), true);
    let request = real_request(head, &subscription.token_path, asked, &before)?;
    let exchange = async {
        // These tokens may come back, so only a refusal is searched for them.
        let (head, body) = connection.exchange(client, request, Vec::new()).await.into_parts();
        let body = Limited::new(body, MAX_BODY).collect().await.map_err(io::Error::other)?;
        io::Result::Ok((head.status, body.to_bytes()))
    };
    let (status, body) = timeout(EXCHANGE_TIME, exchange).await??;
    if !status.is_success() {
        return Ok(after_refusal(login, &before, status, &body).await);
    }
    let answer: Value =
        serde_json::from_slice(&body).map_err(|_| io::Error::other("the answer is not JSON"))?;
    // To lose the new token would be worse than to write without these.
    let _writing = lock::take_all(&directory, &subscription.write_locks, WRITE_LOCK_TIME).await;
    // The user may have signed out, or in anew, meanwhile. A file that has become unreadable is replaced.
    let spent = before.token(REFRESH).map(String::from);
    let mut now = LoginFile::read(&login.users).unwrap_or(Some(before)).ok_or_else(signed_out)?;
    if now.token(REFRESH) == spent.as_deref() {
        now.update(&answer);
        draft.replace_with(&serde_json::to_vec_pretty(&now.json)?)?;
    }
    Ok(answer_from(&now))
}

/// Of the run's body, only the client's id is kept. Another scope or lifetime would change the login outside too.
fn real_request(
    mut head: Parts,
    path: &str,
    asked: &Value,
    file: &LoginFile,
) -> io::Result<Request<ProxyBody>> {
    let token = file.token(REFRESH).ok_or_else(|| io::Error::other("it has no refresh token"))?;
    let mut body = json!({"grant_type": REFRESH, REFRESH: token});
    for (name, value) in [("client_id", asked["client_id"].as_str()), ("scope", file.scope().as_deref())] {
        if let Some(value) = value {
            body[name] = value.into();
        }
    }
    let body = body.to_string();
    (head.method, head.uri) = (hyper::Method::POST, path.parse().map_err(io::Error::other)?);
    for name in [header::CONTENT_ENCODING, header::TRANSFER_ENCODING, header::UPGRADE, header::RANGE] {
        head.headers.remove(name);
    }
    head.headers.insert(header::CONTENT_LENGTH, body.len().into());
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
    head.headers.insert(header::ACCEPT, HeaderValue::from_static(JSON));
    head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    Ok(Request::from_parts(head, whole(body.into())))
}

/// codex takes no lock while it refreshes, so one outside may have been first.
async fn after_refusal(login: &Login, before: &LoginFile<'_>, status: StatusCode, body: &[u8]) -> ProxyReply {
    let changed = async {
        loop {
            match login.read() {
                Ok(now) if now.token(REFRESH) != before.token(REFRESH) => return now,
                _ => sleep(OUTSIDE_TIME / 20).await,
            }
        }
    };
    if let Ok(now) = timeout(OUTSIDE_TIME, changed).await {
        return answer_from(&now);
    }
    let text = String::from_utf8_lossy(body).into_owned();
    reply(status, JSON, before.secrets().iter().fold(text, |text, secret| text.replace(secret, "****")))
}

fn answer_from(file: &LoginFile) -> ProxyReply {
    reply(StatusCode::OK, JSON, file.as_answer().to_string())
}

fn whole(bytes: Bytes) -> ProxyBody {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

/// A file that has its room on the disk, and is to replace another in one step.
struct Draft {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    fn beside(target: &Path, room: usize) -> io::Result<Self> {
        let path = target.with_extension("pinfold-draft");
        disk::remove_file(&path)?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let mut draft = Self { file, path, target: target.into() };
        draft.file.write_all(&vec![b' '; room])?;
        Ok(draft)
    }

    fn replace_with(self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, 0)?;
        self.file.set_len(bytes.len() as u64)?;
        self.file.sync_all()?;
        fs::rename(&self.path, &self.target)?;
        File::open(self.target.with_file_name(""))?.sync_all()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = disk::remove_file(&self.path);
    }
}
