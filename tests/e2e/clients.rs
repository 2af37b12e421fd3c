//! Real clients find the proxy unaided, and reach a server directly and through an upstream proxy.

use serde_json::json;

use crate::support::*;

const DIRECT: &str = "network.allow = ['forge.test']\nnetwork.hosts = { 'forge.test' = '127.0.0.1' }\n";
/// With no pin, only the upstream proxy knows the name.
const THROUGH: &str = "network.allow = ['forge.test']\n";
/// The proxy is then the far end of TLS.
const GATED: &str = "[credentials.forge]\nenv = 'T'\nhosts = ['forge.test']\n";

struct Rig {
    forge: Forge,
    upstream: Upstream,
    site: Site,
}

impl Rig {
    fn new(backend: &str) -> Self {
        println!("with {backend}");
        let site = Site::new();
        let (forge, upstream) = (Forge::new(&site), Upstream::new(&site));
        let config = site.authority() + &upstream.config(Upstream::PASSWORD, &[]);
        site.configure(&format!("{config}backend = '{backend}'"));
        Self { forge, upstream, site }
    }

    /// Runs a script where the forge's files are.
    fn publish(&self, script: &str) -> String {
        self.site.command("sh").args(["-ec", script]).current_dir(&self.forge.root).done().ok()
    }

    /// `script` starts in an empty directory, with the forge in `$URL`.
    #[track_caller]
    fn run(&self, policy: &str, flags: &[&str], script: &str) -> String {
        let script = format!("set -e; cd $(mktemp -d); URL={}; {script}", self.forge.url);
        let own = ["PATH", "HOME", "RUSTUP_HOME"]
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut run = self.site.shell(&[&[&*self.site.policy(policy)], flags].concat(), &script);
        run.envs(own).env("T", TOKEN).done().ok()
    }

    /// Directly, and then through the upstream proxy with `more` in the policy.
    #[track_caller]
    fn both_ways(&self, more: &str, flags: &[&str], script: &str, expected: &str) {
        let before = self.upstream.seen().len();
        assert_has(self.run(DIRECT, flags, script), expected);
        assert_eq!(self.upstream.seen().len(), before);
        assert_has(self.run(&format!("{THROUGH}{more}"), flags, script), expected);
        assert_has(self.upstream.seen()[before..].concat(), "CONNECT forge.test:");
    }
}

#[test]
fn curl_and_git_over_https() {
    let rig = Rig::new("bwrap");
    rig.both_ways("", &[], "curl -fsS $URL/hello", "hello");
    let url = rig.forge.url.replace("//", &format!("//me:{TOKEN}@"));
    rig.both_ways("", &[], &format!("git clone -q {url}/team/app.git .; git log -1 --format=%s"), "second");
}

#[test]
fn git_over_ssh() {
    for backend in ["bwrap", "landlock"] {
        let rig = Rig::new(backend);
        let keys = rig.forge.with_ssh(&rig.site);
        let ssh = format!("GIT_SSH_COMMAND=ssh -i {keys}/key -o UserKnownHostsFile={keys}/known_hosts");
        let flags = ["--read", &keys, "-e", &ssh];
        let clone = format!("git clone -q ssh://git@forge.test:{}/~/team/app.git .", rig.forge.ssh_port);
        rig.both_ways(
            "",
            &flags,
            &format!("{clone}; git push -q origin HEAD:copy; git log -1 --format=%s"),
            "second",
        );
        assert_has(rig.forge.refs(&rig.site), "copy second");

        let refused = format!("! {clone} 2>&1");
        assert_has(rig.run("", &flags, &refused), "the sandbox blocked forge.test");
        rig.run(&format!("network.hosts = {{ 'forge.test' = '127.0.0.1' }}\n{GATED}"), &flags, &refused);
        assert_has(rig.site.last()["denials"].to_string(), "only for HTTP");
    }
}

#[test]
fn pip_installs_a_wheel() {
    let rig = Rig::new("bwrap");
    rig.publish(&format!(
        "mkdir -p simple/tiny tiny-1.dist-info; echo 'print(6 * 7)' > tiny.py; cd tiny-1.dist-info; touch RECORD; \
         printf 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n' > METADATA; \
         printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n' > WHEEL; cd ..; \
         {PYTHON} -m zipfile -c simple/tiny/tiny-1-py3-none-any.whl tiny.py tiny-1.dist-info"
    ));
    let install = "-m pip install -q --disable-pip-version-check --no-cache-dir -t . -i $URL/simple tiny";
    rig.both_ways(
        GATED,
        &[],
        &format!("PIP_CONFIG_FILE=/dev/null {PYTHON} {install}; {PYTHON} -m tiny"),
        "42",
    );
}

fn with_npm_package(backend: &str) -> Rig {
    let rig = Rig::new(backend);
    let version = json!({"name": "tiny", "version": "1.0.0", "dist": {"tarball": format!("{}/tiny.tgz", rig.forge.url)}});
    let document = json!({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    rig.site.write("outside/forge/tiny", document.to_string());
    rig.site.write("outside/forge/package/package.json", version.to_string());
    rig.publish("echo 'console.log(6 * 7)' > package/index.js; tar czf tiny.tgz package");
    rig
}

#[test]
fn yarn_installs_a_package() {
    let Some(modules) = installed_package("@yarnpkg/cli-dist@4.19.0") else { return };
    let modules = modules.to_str().unwrap();
    let script = format!(
        "export YARN_NPM_REGISTRY_SERVER=$URL YARN_ENABLE_GLOBAL_CACHE=0 YARN_GLOBAL_FOLDER=$PWD/global YARN_ENABLE_TELEMETRY=0 \
         YARN_NODE_LINKER=node-modules YARN_NPM_MINIMAL_AGE_GATE=0; echo {{}} > package.json; {modules}/.bin/yarn add tiny >&2; node node_modules/tiny"
    );
    for backend in ["bwrap", "landlock"] {
        with_npm_package(backend).both_ways(GATED, &["--read", modules], &script, "42");
    }
}

#[test]
fn npm_installs_a_package() {
    let rig = with_npm_package("bwrap");
    let install =
        "npm install --silent --no-audit --no-update-notifier --cache cache --prefix . --registry $URL tiny";
    rig.both_ways(
        GATED,
        &[],
        &format!(
            "echo cafile=/etc/ssl/certs/ca-certificates.crt > .npmrc; {install}; node node_modules/tiny"
        ),
        "42",
    );
}

/// The ordinary user's pass leaves this out, as that user may have no Rust.
#[test]
fn cargo_fetches_a_crate_with_own_rust() {
    let rig = Rig::new("bwrap");
    rig.site.write("outside/forge/tiny-1.0.0/Cargo.toml", "[package]\nname = 'tiny'\nversion = '1.0.0'");
    rig.site.write("outside/forge/tiny-1.0.0/src/lib.rs", "");
    let sum = rig.publish("tar czf tiny.crate tiny-1.0.0; sha256sum tiny.crate");
    let entry = json!({"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum[..64]});
    rig.site.write("outside/forge/ti/ny/tiny", entry.to_string());
    rig.site.write(
        "outside/forge/config.json",
        json!({"dl": format!("{}/{{crate}}.crate", rig.forge.url)}).to_string(),
    );
    let script = "export CARGO_HOME=$PWD/home CARGO_REGISTRIES_OWN_INDEX=sparse+$URL/; cargo init -q --vcs none --name a; \
                  echo 'tiny = { version = \"1\", registry = \"own\" }' >> Cargo.toml; cargo fetch 2>&1";
    rig.both_ways(GATED, &[], script, "Downloaded tiny");
}

#[test]
fn java_fetches_over_http_and_https() {
    let source = "public class Get { public static void main(String[] urls) throws Exception { \
                  System.out.write(java.net.URI.create(urls[0]).toURL().openStream().readAllBytes()); \
                  var request = java.net.http.HttpRequest.newBuilder(java.net.URI.create(urls[1])).build(); \
                  var text = java.net.http.HttpResponse.BodyHandlers.ofString(); \
                  System.out.println(java.net.http.HttpClient.newHttpClient().send(request, text).body()); System.exit(0); } }";
    let built = Site::new();
    built.write("ws/Get.java", source);
    built.authority();
    let build = "javac -J-XX:TieredStopAtLevel=1 Get.java && \
                 keytool -importcert -noprompt -file ../outside/ca.pem -keystore store -storetype JKS -storepass scratch";
    built.command("sh").args(["-c", build]).done().ok();
    let (classes, origin, forge) = (built.ws.to_str().unwrap(), Origin::new(), Forge::new(&built));
    let script = format!(
        "java -XX:TieredStopAtLevel=1 -Djavax.net.ssl.trustStore={classes}/store -cp {classes} Get http://forge.test:{}/ {}/hello",
        origin.port, forge.url
    );
    for backend in ["bwrap", "landlock"] {
        Rig::new(backend).both_ways("", &["--read", classes], &script, "hellohello");
    }
}
