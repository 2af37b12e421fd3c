//! A tenant that calls the cluster, through curl.

use std::{
    path::PathBuf,
    process::{Command, Output},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::stack::{GATEWAYS, Stack, until};

pub struct Caller<'a> {
    stack: &'a Stack,
    pub token: String,
    /// A directory in the tenant's root, which every node has.
    pub workspace: PathBuf,
}

#[derive(Debug)]
pub struct Reply {
    /// 0 if no answer came.
    pub status: u16,
    pub node: String,
    pub seconds: f64,
    pub body: Value,
}

impl Reply {
    pub fn of(curl: &mut Command) -> Result<Self> {
        let output = curl.args(["-w", "\n%{http_code} %{time_total} %header{pinfold-node}"]).output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let (body, facts) = text.rsplit_once('\n').context("curl did not report")?;
        let mut facts = facts.splitn(3, ' ');
        let mut next = || facts.next().unwrap_or("");
        let (status, seconds, node) = (next().parse()?, next().parse()?, next().into());
        let status = if output.status.success() { status } else { 0 };
        Ok(Self { status, seconds, node, body: serde_json::from_str(body).unwrap_or(body.into()) })
    }

    /// Whether a client should send the request again.
    pub fn is_temporary(&self) -> bool {
        matches!(self.status, 0 | 429 | 502 | 503)
    }

    pub fn expect(self, status: u16) -> Result<Self> {
        ensure!(self.status == status, "expected {status}, and got {self:?}");
        Ok(self)
    }

    pub fn id(&self) -> &str {
        self.body["id"].as_str().unwrap_or("")
    }
}

impl<'a> Caller<'a> {
    pub fn new(stack: &'a Stack, tenant: &str) -> Result<Self> {
        stack.sh(&format!("install -d -o daemon tenants/{tenant} tenants/{tenant}/work"))?;
        let token =
            stack.sh(&format!("pinfold gateway --nomad 127.0.0.1:4646 token create {tenant} 2>/dev/null"))?;
        let caller = Self { stack, token, workspace: stack.directory.join(format!("tenants/{tenant}/work")) };
        for gateway in 0..GATEWAYS.len() {
            until("the gateway and both nodes answer", || {
                let reply = caller.call(gateway, "GET /api/runs", None, None).ok()?;
                (reply.status == 200 && reply.body["unreachable"].is_null()).then_some(())
            })?;
        }
        Ok(caller)
    }

    pub fn pinfold(&self, arguments: &[&str]) -> Result<Output> {
        let mut pinfold = self.stack.command("pinfold");
        pinfold
            .env("PINFOLD_ADDRESS", GATEWAYS[1])
            .env("PINFOLD_TOKEN", &self.token)
            .env("PINFOLD_CA_FILE", "ca.pem");
        Ok(pinfold.args(arguments).output()?)
    }

    pub fn curl(&self, gateway: usize, path: &str) -> Command {
        let mut curl = self.stack.command("curl");
        curl.args(["-sN", "--max-time", "60", "--cacert", "ca.pem", "--oauth2-bearer", &self.token]);
        curl.arg(format!("{}{path}", GATEWAYS[gateway % GATEWAYS.len()]));
        curl
    }

    /// `route` is a method and a path.
    pub fn call(
        &self,
        gateway: usize,
        route: &str,
        key: Option<&str>,
        body: Option<&Value>,
    ) -> Result<Reply> {
        let (method, path) = route.split_once(' ').context("a route has a method")?;
        let mut curl = self.curl(gateway, path);
        curl.args(["-X", method]);
        if let Some(key) = key {
            curl.args(["-H", &format!("Idempotency-Key: {key}")]);
        }
        if let Some(body) = body {
            curl.args(["-d", &body.to_string()]);
        }
        Reply::of(&mut curl)
    }

    /// Asks the second gateway, which has seen none of the launches, and expects 200.
    pub fn ask(&self, route: &str) -> Result<Value> {
        Ok(self.call(1, route, None, None)?.expect(200).context(route.to_owned())?.body)
    }

    /// Repeats a launch, on each gateway in turn, until it has an answer that stands.
    pub fn launch(&self, route: &str, key: &str, body: &Value) -> Result<Reply> {
        let mut gateways = 0..;
        until(&format!("the launch {key} is answered"), || {
            self.call(gateways.next()?, route, Some(key), Some(body))
                .ok()
                .filter(|reply| !reply.is_temporary())
        })
    }

    pub fn script(&self, script: &str) -> Value {
        json!({"command": ["sh", "-c", script], "cwd": self.workspace})
    }

    /// All the items of a list, read in pages of `limit`.
    pub fn list(&self, path: &str, key: &str, limit: usize) -> Result<Vec<Value>> {
        let (mut all, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.ask(&format!("GET {path}?limit={limit}{after}"))?;
            ensure!(page["unreachable"].is_null(), "{path} lacks {}", page["unreachable"]);
            let items = page[key].as_array().context("a page has a list")?;
            all.extend(items.iter().cloned());
            if items.is_empty() || page["next"].is_null() {
                return Ok(all);
            }
            after = format!("&after={}", page["next"].to_string().trim_matches('"'));
        }
    }
}
