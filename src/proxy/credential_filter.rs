//! Filters the requests to a credential's hosts. Every request is judged, with or without a placeholder in it, and
//! only then gets the real value.

use std::{rc::Rc, time::Duration};

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::{
    Method, Request, StatusCode,
    body::{Frame, Incoming},
    header::{self, HeaderName, HeaderValue},
    http::request::Parts,
};
use tokio::time::timeout;

use super::{
    client::ProxyClient,
    forward::{ServerConnection, strip_hop_by_hop, wants_websocket},
    graphql,
    http::{ProxyBody, ProxyReply, TEXT, reply, sentence},
    login,
    push::{RefUpdate, commands},
    requests::OpenRequest,
    respell::{self, Spelling},
    vault::VaultEntry,
};
use crate::{
    model::{Credential, DenialKind, PolicyLine, RequestPattern, Target, clip},
    policy::{
        graphql::{Endpoint, Operation, Operations},
        network::Refusal,
        request::{
            MissingRule, RequestDecision, RequestPath, judge, judge_operation, judge_push, watches_mutations,
        },
    },
};

/// Frameworks take the method from these, in place of the one that was judged.
const OVERRIDES: [&str; 5] =
    ["x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"];
const RECEIVE_PACK: &str = "git-receive-pack";
const PUSH_TYPE: &str = "application/x-git-receive-pack-request";
const FETCH_TYPE: &str = "application/x-git-upload-pack-request";
const COMMANDS_TIME: Duration = Duration::from_secs(30);
const DRAIN_TIME: Duration = Duration::from_secs(600);
const MAX_SHOWN: usize = 500;
/// Of the ref that a report names once for each of the others.
const MAX_CULPRIT: usize = 100;

struct CredentialFilter<'a> {
    client: &'a ProxyClient,
    target: &'a Target,
    entries: Vec<&'a VaultEntry>,
    /// Those of them whose placeholder is in the request.
    carried: Vec<&'a VaultEntry>,
}

/// Answers a request for the server of `connection`, which the run is allowed to reach.
pub async fn pass(
    client: &Rc<ProxyClient>,
    connection: &ServerConnection,
    request: Request<Incoming>,
) -> ProxyReply {
    if client.proxy.dialer().is_runs_own(&connection.target) {
        return connection.exchange(client, request.map(BodyExt::boxed_unsync), Vec::new()).await;
    }
    let path = respell::for_rules(request.uri().path());
    let record = client.proxy.requests.begin(request.method().as_str(), &connection.target, &path);
    let reply = judge_and_send(client, connection, request, &record).await;
    record.answered(reply.status());
    reply
}

async fn judge_and_send(
    client: &Rc<ProxyClient>,
    connection: &ServerConnection,
    request: Request<Incoming>,
    record: &OpenRequest,
) -> ProxyReply {
    let target = connection.target.clone();
    let vault = client.proxy.vault();
    let entries = vault.for_target(&target);
    let login = vault.login_for(&target).filter(|_| connection.secure);
    if entries.is_empty() && login.is_none() {
        return connection.exchange(client, request.map(BodyExt::boxed_unsync), Vec::new()).await;
    }
    let (mut head, body) = request.into_parts();
    // TRACE answers with the request itself.
    if matches!(head.method, Method::TRACE | Method::CONNECT) {
        return sentence(
            StatusCode::BAD_REQUEST,
            format!("{} is never sent to a credential's host", head.method),
        );
    }
    let Some(path) = normalise(&mut head) else {
        return sentence(
            StatusCode::BAD_REQUEST,
            "servers could interpret this path in different ways, so the proxy does not send it",
        );
    };
    let carried = entries.iter().copied().filter(|entry| entry.is_in(&head.headers)).collect();
    let filter = CredentialFilter { client, target: &target, entries, carried };
    if let Some(entry) = filter.carried.first() {
        record.carries(&entry.credential.name);
    }
    if let Some(entry) = filter.carried.iter().find(|entry| entry.real().is_none()) {
        let rule = format!("the secret of {} has been withdrawn", entry.credential.name);
        let refusal = Refusal {
            rule,
            remedy: "an admin can restore it, and reload the config".into(),
            allowed_by: None,
        };
        let shown = target.to_string();
        return *blocked(
            &shown,
            &client.block(client.subject(DenialKind::Network, &target, shown.clone()), refusal).await,
        );
    }
    let body = match filter.check(&head, &path, body).await {
        Ok(body) => body,
        Err(refusal) => return *refusal,
    };
    // A server may quote what an earlier request gave it, so each answer is searched for every value.
    let mut secrets: Vec<_> = filter.entries.iter().flat_map(|entry| entry.values()).cloned().collect();
    if let Some(login) = login {
        if login.is_refreshed_at(&target, &path) {
            return login::refresh(client, connection, login, head, body).await;
        }
        match login.authorize(client, &target, &mut head, &path).await {
            Ok(tokens) => {
                if head.headers.values().any(HeaderValue::is_sensitive) {
                    record.carries("login");
                }
                secrets.extend(tokens);
            }
            Err(refusal) => return *refusal,
        }
    }
    if connection.secure {
        for entry in &filter.carried {
            secrets.extend(entry.insert_real_value(&mut head.headers));
        }
    }
    if !secrets.is_empty() {
        // So that the answer can be searched for them.
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if let Some(codings) = head.headers.get_mut("grpc-accept-encoding") {
            *codings = HeaderValue::from_static("identity");
        }
    }
    connection.exchange(client, Request::from_parts(head, body), secrets).await
}

fn normalise(head: &mut Parts) -> Option<RequestPath> {
    let given = respell::for_rules(head.uri.path());
    let path = RequestPath::parse(&given)?;
    // The case of hexadecimal digits means nothing to a router, but a signature may cover it.
    let mut uri = if path.normal.eq_ignore_ascii_case(&given) {
        head.uri.path().to_owned()
    } else {
        String::from_utf8(Spelling::ToStandIns.apply(path.normal.as_bytes())).ok()?
    };
    if let Some(query) = head.uri.query() {
        uri.extend(["?", query]);
    }
    head.uri = uri.parse().ok()?;
    // Now, so that `Connection` cannot take away a header that the decision rests on.
    let is_websocket = head.method == Method::GET && wants_websocket(&head.headers);
    strip_hop_by_hop(&mut head.headers, is_websocket);
    // Behind CGI and its heirs, an underscore is a hyphen.
    let is_override = |name: &&HeaderName| OVERRIDES.contains(&&*name.as_str().replace('_', "-"));
    for name in head.headers.keys().filter(is_override).cloned().collect::<Vec<_>>() {
        head.headers.remove(name);
    }
    Some(path)
}

fn refuse(status: StatusCode, text: impl std::fmt::Display) -> Box<ProxyReply> {
    reply(status, TEXT, format!("pinfold policy: {text}.\n")).into()
}

fn blocked(shown: &str, Refusal { rule, remedy, .. }: &Refusal) -> Box<ProxyReply> {
    let advice = "Retrying will not help: do without it, or ask the user to allow it";
    refuse(StatusCode::FORBIDDEN, format!("{shown} is blocked ({rule}). {advice} ({remedy})"))
}

impl CredentialFilter<'_> {
    /// Each credential that is used must allow it. If none is, any one may.
    fn decide(&self, judge: impl Fn(&Credential) -> RequestDecision) -> Option<RequestDecision> {
        let decide = |entry: &&VaultEntry| judge(&entry.credential);
        if self.carried.is_empty() {
            self.entries.iter().map(decide).max()
        } else {
            self.carried.iter().map(decide).min()
        }
    }

    async fn check(
        &self,
        head: &Parts,
        path: &RequestPath,
        body: Incoming,
    ) -> Result<ProxyBody, Box<ProxyReply>> {
        let has_type = |part: &str| {
            let mut types = head.headers.get_all(header::CONTENT_TYPE).iter();
            types.any(|kind| String::from_utf8_lossy(kind.as_bytes()).to_lowercase().contains(part))
        };
        let is_read = matches!(head.method, Method::GET | Method::HEAD);
        let is_push =
            has_type(RECEIVE_PACK) || !is_read && path.decoded.to_lowercase().contains(RECEIVE_PACK);
        // An API may have a path that ends in the same way, and would act on a form or on JSON.
        let is_git = |service, kind| {
            head.method == Method::POST
                && head.headers.get_all(header::CONTENT_TYPE).iter().eq([kind])
                && path.normal.ends_with(&format!("/{service}"))
                && head.uri.query().is_none()
        };
        if is_push && !is_git(RECEIVE_PACK, PUSH_TYPE) {
            return Err(refuse(StatusCode::BAD_REQUEST, "this request is not a well-formed git push"));
        }
        let method = if wants_websocket(&head.headers) {
            RequestPattern::WEBSOCKET
        } else if is_push || is_git("git-upload-pack", FETCH_TYPE) {
            // Either needs the right to read the repository. A push then needs its refs too.
            "GET"
        } else {
            head.method.as_str()
        };
        let shown = clip(&format!("{method} {}{}", self.target, path.normal), MAX_SHOWN);
        if is_push {
            self.check_request(method, path, &shown).await?;
            return self.check_push(head, path, body).await;
        }
        let (operations, body) = self.read_operations(head, method, path, body).await?;
        match operations {
            Some(operations) => self.check_operations(method, path, &shown, operations).await?,
            None => self.check_request(method, path, &shown).await?,
        }
        Ok(body)
    }

    async fn check_request(
        &self,
        method: &str,
        path: &RequestPath,
        shown: &str,
    ) -> Result<(), Box<ProxyReply>> {
        let wanted = format!("{method} {}", globset::escape(&path.normal));
        let decision = self.decide(|credential| judge(credential, method, path));
        self.enforce(decision, DenialKind::Network, shown, &wanted).await.map_err(|why| blocked(shown, &why))
    }

    /// The request's GraphQL operations, if it has any and they can matter.
    async fn read_operations(
        &self,
        head: &Parts,
        method: &str,
        path: &RequestPath,
        body: Incoming,
    ) -> Result<(Option<Operations>, ProxyBody), Box<ProxyReply>> {
        let endpoint = path.graphql_endpoint();
        let is_watched = self.entries.iter().any(|entry| watches_mutations(&entry.credential));
        let is_post_allowed = || self.decide(|own| judge(own, "POST", path)) == Some(RequestDecision::Allow);
        let matters = match endpoint {
            None => false,
            // A server may take `//a/graphql` for its endpoint, on the host `a`.
            Some(Endpoint::Similar) => is_watched || path.normal.starts_with("//"),
            Some(Endpoint::Known) if method == "POST" => is_watched || !is_post_allowed(),
            Some(Endpoint::Known) => is_watched || matches!(method, "GET" | "HEAD"),
        };
        // A repository may be named graphql. What git itself sends there has been recognised.
        if !matters || method == "GET" && head.method == Method::POST {
            return Ok((None, body.boxed_unsync()));
        }
        graphql::read(head, body).await.map_err(|problem| refuse(StatusCode::BAD_REQUEST, problem))
    }

    /// The server gets all of a request's operations or none.
    async fn check_operations(
        &self,
        method: &str,
        path: &RequestPath,
        request: &str,
        operations: Operations,
    ) -> Result<(), Box<ProxyReply>> {
        let decide = |operation| self.decide(|own| judge_operation(own, method, path, operation));
        let mut decisions: Vec<_> = operations.iter().map(|(it, count)| (decide(it), it, *count)).collect();
        // Nobody is asked about a request that is refused anyway.
        decisions.sort();
        let escaped = globset::escape(&path.normal);
        for (decision, operation, count) in decisions {
            let is_known = path.graphql_endpoint() == Some(Endpoint::Known);
            let (what, wanted) = match operation {
                Operation::Query if is_known => ("query".into(), format!("GET {escaped}")),
                Operation::Query => ("query".into(), format!("{method} {escaped}")),
                Operation::Mutation(field) => {
                    let times = if count > 1 { format!(", {count} times") } else { String::new() };
                    let wanted =
                        if is_known { format!("MUTATION {field}") } else { format!("POST {escaped}") };
                    (format!("mutation {field}{times}"), wanted)
                }
                Operation::Unknown(_) => ("unknown operation".into(), String::new()),
            };
            let shown = format!("{request} ({what})");
            if let (Operation::Unknown(why), Some(RequestDecision::Deny(MissingRule { key, .. }))) =
                (operation, &decision)
            {
                let refusal = Refusal {
                    rule: format!("the proxy cannot tell what this GraphQL request does, since {why}"),
                    remedy: format!(
                        "send queries and mutations as plain JSON; any other request needs its method and path in \
                         {key}, and no MUTATION in `ask`"
                    ),
                    allowed_by: None,
                };
                let subject = self.client.subject(DenialKind::Network, self.target, shown.clone());
                return Err(blocked(&shown, &self.client.block(subject, refusal).await));
            }
            self.enforce(decision, DenialKind::Network, &shown, &wanted)
                .await
                .map_err(|why| blocked(&shown, &why))?;
        }
        Ok(())
    }

    /// Asks or records, as the decision says. `wanted` is the entry that would allow it.
    async fn enforce(
        &self,
        decision: Option<RequestDecision>,
        kind: DenialKind,
        shown: &str,
        wanted: &str,
    ) -> Result<(), Refusal> {
        let subject = self.client.subject(kind, self.target, shown.into());
        let refusal = match decision {
            None | Some(RequestDecision::Allow) => return Ok(()),
            Some(RequestDecision::Ask(rule)) => return self.client.ask(subject, rule).await,
            Some(RequestDecision::Deny(MissingRule { key, is_bound })) => Refusal {
                rule: format!("not in {key}"),
                remedy: format!(
                    "{} {:?} to {key}",
                    if is_bound { "an admin can add" } else { "add" },
                    clip(wanted, MAX_SHOWN)
                ),
                allowed_by: (!is_bound && wanted.len() <= MAX_SHOWN).then(|| PolicyLine::new(&key, wanted)),
            },
        };
        Err(self.client.block(subject, refusal).await)
    }

    /// All of a push goes through or none of it, and the server gets nothing of one that does not.
    async fn check_push(
        &self,
        head: &Parts,
        path: &RequestPath,
        mut body: Incoming,
    ) -> Result<ProxyBody, Box<ProxyReply>> {
        if head.headers.contains_key(header::CONTENT_ENCODING) {
            return Err(refuse(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "a push that is compressed cannot be checked",
            ));
        }
        let read = timeout(COMMANDS_TIME, commands(&mut body))
            .await
            .unwrap_or(Err("its commands did not come in time"));
        let (push, start) = read.map_err(|problem| refuse(StatusCode::BAD_REQUEST, problem))?;
        let repository =
            format!("{}{}", self.target, path.normal.trim_end_matches(RECEIVE_PACK).trim_end_matches('/'));
        let mut decisions: Vec<_> = push
            .updates
            .iter()
            .map(|it| (self.decide(|own| judge_push(own, &it.name, it.deletes)), it))
            .collect();
        // Nobody is asked about a push that is refused anyway.
        decisions.sort_by(|a, b| a.0.cmp(&b.0));
        let mut refused = None;
        if push.has_options() {
            let rule = "push options are not passed on";
            let remedy = "push without them";
            let shown = clip(&format!("push with options to {repository}"), MAX_SHOWN);
            let refusal = Refusal { rule: rule.into(), remedy: remedy.into(), allowed_by: None };
            self.client.block(self.client.subject(DenialKind::Push, self.target, shown), refusal).await;
            refused = Some((None, format!("{rule}; {remedy}")));
        }
        for (decision, update @ RefUpdate { name, deletes }) in decisions {
            if refused.is_some() {
                break;
            }
            let action = if *deletes {
                format!("delete {name} from {repository}")
            } else {
                format!("push {name} to {repository}")
            };
            let shown = clip(&action, MAX_SHOWN);
            if let Err(why) = self.enforce(decision, DenialKind::Push, &shown, &globset::escape(name)).await {
                refused = Some((Some(update), why.rule));
            }
        }
        let Some((culprit, rule)) = refused else {
            let start = stream::iter([Ok(Frame::data(start))]);
            return Ok(BodyExt::boxed_unsync(StreamBody::new(start.chain(BodyStream::new(body)))));
        };
        let reason = |update: &RefUpdate| match culprit {
            Some(culprit) if culprit != update => {
                format!(
                    "pinfold policy: nothing is pushed, since {} is refused",
                    clip(&culprit.name, MAX_CULPRIT)
                )
            }
            Some(_) => format!(
                "pinfold policy: {} is refused: {rule}",
                if update.deletes { "this deletion" } else { "this ref" }
            ),
            None => format!("pinfold policy: {rule}"),
        };
        // git reads no answer until it has sent the whole pack.
        let _ = timeout(DRAIN_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
        Err(match push.refusal(&push.updates.iter().map(reason).collect::<Vec<_>>()) {
            Some(report) => reply(StatusCode::OK, "application/x-git-receive-pack-result", report).into(),
            None => refuse(StatusCode::FORBIDDEN, format!("the push is refused: {rule}")),
        })
    }
}
