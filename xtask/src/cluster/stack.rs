//! Starts the cluster from the files in `nomad/`, and kills its parts.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{host, processes};

/// Nomad runs the first, from the job file. The second is started by hand.
pub const GATEWAYS: [&str; 2] = ["https://10.77.0.1:7443", "https://10.77.0.1:7444"];
pub const NODES: [&str; 2] = ["node1", "node2"];
const PATIENCE: Duration = Duration::from_secs(180);

/// Nomad and all gateways run as this user.
const UNPRIVILEGED: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";
/// Each node has room for four runs of this size.
const OPTIONS: [&str; 4] = ["--run-memory", "128MiB", "--placement-timeout", "10s"];

/// The empty mounts keep Nomad from the host's cgroups, and `ip netns` from the host's `/run`.
const PREPARE: &str = r#"
mount -t tmpfs none /run
mount -t tmpfs none /sys/fs/cgroup
ip link set lo up
ip link add bridge type bridge
ip address add 10.77.0.1/24 dev bridge
ip link set bridge up
for n in 1 2; do
    ip netns add node$n
    ip link add link$n type veth peer name eth0 netns node$n
    ip link set link$n master bridge up
    ip -n node$n address add 10.77.0.1$n/24 dev eth0
    ip -n node$n link set lo up
    ip -n node$n link set eth0 up
    ip -n node$n route add default via 10.77.0.1
done
new() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 \
    -subj /CN=$name -keyout $name.key -out $name.pem "$@" 2>/dev/null; }
leaf() { new $1 -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=$2; }
new ca
leaf cert IP:10.77.0.1
leaf node DNS:node.pinfold
leaf front DNS:front.pinfold
mv cert.key key.pem
cp ca.pem node-ca.pem
chown 65534 key.pem node.key front.key
install -d -o 65534 server node1/nomad node2/nomad
install -d -m 755 tenants node1/policies node2/policies node1/tokens node2/tokens
git init -q -b main origin
git -C origin -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m first
chown -R daemon origin
for node in node1 node2; do
    echo "files.read = ['$PWD/origin']" > $node/policies/ceiling.toml
    pinfold gateway --tokens $node/tokens token create --any-tenant --certificate front.pem 2>/dev/null
done
"#;

/// Nothing here may look for a cloud's metadata, for Consul or for updates.
const OFFLINE: &str = r#"
disable_update_check = true
consul {
  auto_advertise   = false
  client_auto_join = false
  server_auto_join = false
}
client {
  cpu_total_compute = 4000
  memory_total_mb   = 4096
  options {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
"#;

const SERVER: &str = r#"
name      = "server"
bind_addr = "10.77.0.1"
advertise {
  http = "10.77.0.1"
}
server {
  enabled           = true
  bootstrap_expect  = 1
  min_heartbeat_ttl = "4s"
  heartbeat_grace   = "6s"
}
client {
  enabled           = true
  network_interface = "bridge"
}
plugin "raw_exec" {
  config {
    enabled = true
  }
}
"#;

/// Stands in for claude, and reports 600 tokens.
const AGENT: &str = r#"#!/bin/sh
echo '{"type":"system","subtype":"init","session_id":"s1"}'
echo '{"type":"result","is_error":false,"result":"done","usage":{"input_tokens":500,"output_tokens":100}}'
"#;

pub struct Stack {
    pub directory: PathBuf,
    /// Nomad's management token.
    secret: String,
    /// For each node, the process whose death ends all of the node's processes.
    nodes: Mutex<[u32; 2]>,
}

pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return Ok(value);
        }
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

impl Stack {
    pub fn start(directory: &Path) -> Result<Self> {
        let mut stack = Self { directory: directory.into(), secret: String::new(), nodes: Mutex::default() };
        host::run(Command::new("cp").args(["-r", "--no-preserve=mode", "nomad"]).arg(directory))?;
        stack.sh(PREPARE)?;
        stack.configure()?;
        let top = directory.display();
        stack.start_server()?;
        let bootstrap =
            until("Nomad has a leader", || stack.sh("nomad acl bootstrap -json 2>/dev/null").ok())?;
        stack.secret = secret_of(&bootstrap)?;
        stack.start_node(0)?;
        stack.start_node(1)?;
        stack.sh(&format!(
            "nomad namespace apply pinfold
             nomad acl policy apply -namespace default -job pinfold-gateway pinfold-gateway nomad/gateway-policy.hcl
             nomad job run -detach -var count=1 -var program={top}/bin/pinfold -var directory={top} \
                 -var 'options={OPTIONS:?}' nomad/gateway.nomad.hcl"
        ))?;
        stack.start_gateway("--listen 10.77.0.1:7444")?;
        stack.until_nodes_are_ready()?;
        Ok(stack)
    }

    fn configure(&self) -> Result<()> {
        let (top, write) =
            (self.directory.display(), |name: &str, text: &str| fs::write(self.directory.join(name), text));
        write("offline.hcl", OFFLINE)?;
        write("server.hcl", SERVER)?;
        write("bin/claude", AGENT)?;
        self.sh("chmod 755 bin/claude")?;
        for node in NODES {
            let meta = format!(
                "pinfold_program = \"{top}/bin/pinfold\"\npinfold_socket = \"{top}/{node}/pinfold.sock\""
            );
            let client = format!("client {{\nservers = [\"10.77.0.1\"]\nmeta {{\n{meta}\n}}\n}}\n");
            write(&format!("{node}/local.hcl"), &format!("name = \"{node}\"\n{client}"))?;
            // The nodes share the tenants' roots only so that the checks can see what ran.
            let config = format!(
                "socket = 'pinfold.sock'\nstate_dir = 'state'\nsocket_group = '65534'\n\
                 [adapters.claude]\nprogram = '{top}/bin/claude'\nenv.ANTHROPIC_API_KEY = 'dummy'\n\
                 [tenants.default]\ncallers = ['nobody']\nuser = 'daemon'\npolicies = ['ceiling']\n\
                 root = '{top}/tenants/{{tenant}}'\n\
                 [tenants.thrifty]\ndaily_tokens = 1000\n"
            );
            write(&format!("{node}/config.toml"), &config)?;
        }
        Ok(())
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", self.directory.display());
        command.env_clear().env("PATH", path).env("NOMAD_TOKEN", &self.secret).current_dir(&self.directory);
        command
    }

    /// The script's stdout.
    pub fn sh(&self, script: &str) -> Result<String> {
        host::read(self.command("sh").args(["-ec", script]))
    }

    /// The process ends with the namespace.
    fn spawn(&self, log: &str, script: &str) -> Result<u32> {
        let log =
            File::options().append(true).create(true).open(self.directory.join(format!("{log}.log")))?;
        let mut command = self.command("sh");
        command.env_remove("NOMAD_TOKEN").stdin(std::process::Stdio::null()).args(["-c", script]);
        Ok(command.stdout(log.try_clone()?).stderr(log).spawn()?.id())
    }

    pub fn start_server(&self) -> Result<u32> {
        let configs = "-config nomad/agent.hcl -config offline.hcl -config server.hcl";
        let data = self.directory.join("server/data");
        self.spawn(
            "server",
            &format!("exec {UNPRIVILEGED} nomad agent {configs} -data-dir {}", data.display()),
        )
    }

    pub fn start_gateway(&self, flags: &str) -> Result<u32> {
        let secret = secret_of(&self.sh("nomad acl token create -json -policy pinfold-gateway")?)?;
        let script = format!(
            "NOMAD_TOKEN={secret} exec {UNPRIVILEGED} pinfold gateway {flags} --cert cert.pem --key key.pem {} \
             --nomad http://127.0.0.1:4646 --node-ca ca.pem --node-cert front.pem --node-key front.key",
            OPTIONS.join(" ")
        );
        self.spawn("gateway", &script)
    }

    /// The loop stands in for systemd.
    pub fn start_node(&self, index: usize) -> Result<()> {
        let (top, node) = (self.directory.display(), NODES[index]);
        let script = format!(
            "ip link set link{number} up
             exec unshare --pid --kill-child --mount-proc nsenter --net=/run/netns/{node} sh -c '
             {UNPRIVILEGED} nomad agent -config nomad/agent.hcl -config nomad/node.hcl -config offline.hcl \
                 -config {node}/local.hcl -data-dir {top}/{node}/nomad/data &
             {UNPRIVILEGED} pinfold gateway --listen 0.0.0.0:7443 --cert node.pem --key node.key \
                 --tokens {node}/tokens --socket {node}/pinfold.sock &
             while :; do pinfold serve --system --config {top}/{node}/config.toml; sleep 1; done'",
            number = index + 1
        );
        self.nodes.lock().unwrap()[index] = self.spawn(node, &script)?;
        Ok(())
    }

    /// The node falls silent first, as a host does that loses power.
    pub fn kill_node(&self, index: usize) -> Result<()> {
        self.sh(&format!("ip link set link{} down", index + 1))?;
        kill(self.nodes.lock().unwrap()[index] as i32)
    }

    /// Kills the first process of this cluster that has all of `words` among its arguments.
    pub fn kill_process(&self, words: &[&str]) -> Result<()> {
        let has_words = |pid: &i32| {
            let arguments = processes::arguments(*pid);
            words.iter().all(|word| arguments.iter().any(|argument| argument == word))
        };
        let pid = processes::descendants().iter().map(|stat| stat.pid).find(has_words);
        kill(pid.with_context(|| format!("no process has the arguments {words:?}"))?)
    }

    pub fn nomad(&self, path: &str) -> Result<Value> {
        let url = format!("http://127.0.0.1:4646/v1/{path}");
        let header = format!("X-Nomad-Token: {}", self.secret);
        Ok(serde_json::from_str(&host::read(self.command("curl").args(["-sSf", "-H", &header, &url]))?)?)
    }

    pub fn until_nodes_are_ready(&self) -> Result<()> {
        until("Nomad has all its clients", || {
            let nodes = self.nomad("nodes").ok()?;
            (nodes.as_array()?.iter().filter(|node| node["Status"] == "ready").count() == NODES.len() + 1)
                .then_some(())
        })
    }
}

pub fn kill(pid: i32) -> Result<()> {
    ensure!(processes::Handle::open(pid).is_some_and(|process| process.kill()), "cannot kill process {pid}");
    Ok(())
}

fn secret_of(token: &str) -> Result<String> {
    Ok(serde_json::from_str::<Value>(token)?["SecretID"].as_str().context("a token has no secret")?.into())
}
