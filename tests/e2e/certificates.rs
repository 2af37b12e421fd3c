//! Which certificates a run's clients and its proxy trust.

use crate::support::*;

const PINS: &str = "network.hosts = { 'forge.test' = '127.0.0.1', 'ok.test' = '127.0.0.1' }\n";
const CREDENTIAL: &str = "[credentials.forge]\nenv = 'T'\nhosts = ['forge.test']\n";

#[test]
fn the_callers_own_authorities_are_trusted_inside_too() {
    for site in Site::bwrap_and_landlock() {
        let server = site.echo(true);
        let prepare = "mkdir hashed; cp ca.pem ca.key hashed; ln -s ca.pem hashed/$(openssl x509 -hash -noout -in ca.pem).0";
        site.command("sh").args(["-ec", prepare]).current_dir(&site.outside).done().ok();
        std::fs::copy(site.outside.join("leaf.pem"), site.ws.join("leaf.pem")).unwrap();
        let run = |policy: &str, variable: &str, path: &str, script: &str| {
            site.shell(&[policy], script).env(variable, site.outside.join(path)).env("T", TOKEN).done()
        };
        let (allowing, curl) = (site.allowing_ok(""), format!("curl -sSf https://ok.test:{}", server.port));
        run(&allowing, "SSL_CERT_FILE", "ca.pem", &curl).ok();
        run(&allowing, "UNRELATED", "ca.pem", &curl).fails(60, "certificate");
        run(&allowing, "SSL_CERT_DIR", "hashed", "openssl verify leaf.pem && ! cat $SSL_CERT_DIR/ca.key")
            .ok();
        run(&allowing, "NODE_EXTRA_CA_CERTS", "server.pem", "! cat $NODE_EXTRA_CA_CERTS").ok();
        assert_has(site.cli(&["events", "last"]).ok(), "holds a private key");

        let policy = site.policy(format!("{PINS}network.allow = ['ok.test']\n{CREDENTIAL}"));
        let both = format!(
            "{curl} && test -s $GRPC_DEFAULT_SSL_ROOTS_FILE_PATH && {}",
            curl.replace("ok.", "forge.")
        );
        let done = run(&policy, "NODE_EXTRA_CA_CERTS", "ca.pem", &both);
        assert!(!done.err.contains("set by pinfold"), "{}", done.err);
        done.ok();
        // An agent could have written this one.
        std::fs::copy(site.outside.join("ca.pem"), site.ws.join("ca.pem")).unwrap();
        run(&policy, "SSL_CERT_FILE", "../ws/ca.pem", &both).fails(22, "502");
    }
}

#[test]
fn the_authorities_in_a_package_managers_settings_are_trusted_inside_too() {
    for site in Site::bwrap_and_landlock() {
        let (server, authority) = (site.echo(true), site.outside.join("ca.pem"));
        let curl = |variable: &str| format!("curl -sSf --cacert ${variable} https://ok.test:{}", server.port);
        let script = format!("set -u; {} && {}", curl("npm_config_cafile"), curl("PIP_CERT"));
        assert_ne!(site.sh(&[&site.allowing_ok("")], &script).code, 0);
        site.write("home/.npmrc", format!("cafile = \"{}\"\r\n", authority.display()));
        site.write("home/.config/pip/pip.conf", format!("[global]\ncert = {}", authority.display()));
        for more in ["", "meter = ['ok.test']"] {
            site.sh(&[&site.allowing_ok(more)], &script).ok();
        }
    }
}

#[test]
fn a_self_signed_certificate_is_trusted_as_curl_trusts_it() {
    let site = Site::new();
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout server.pem";
    let usual = |options: &str| format!("openssl req -x509 {key} {options} -out leaf.pem");
    let of_version_1 = |days: i32| {
        format!(
            "openssl req -new {key} -subj /CN=forge.test | openssl x509 -req -signkey server.pem -days {days} -out leaf.pem"
        )
    };
    let named = "-subj /CN=x -addext subjectAltName=DNS:forge.test";
    let cases = [
        (usual(named), true, "\"line\""),
        (usual(&format!("{named} -addext basicConstraints=CA:FALSE")), true, "\"line\""),
        (usual("-subj /CN=forge.test"), true, "\"line\""),
        (of_version_1(2), true, "\"line\""),
        (of_version_1(-1), true, "valid now"),
        (usual("-subj /CN=other.test"), true, "Use a name that the certificate has"),
        (usual("-subj /CN=forge.test -addext subjectAltName=DNS:other.test"), true, "Use a name"),
        (usual(named), false, "add the server's own certificate to ca_files"),
    ];
    site.authority();
    let (mut servers, mut script) = (Vec::new(), String::new());
    for (make, is_trusted, _) in &cases {
        let make = format!(
            "{make}; cat leaf.pem >> server.pem; if {is_trusted}; then cat leaf.pem >> trusted.pem; fi"
        );
        site.command("sh").args(["-ec", &make]).current_dir(&site.outside).done().ok();
        servers.push(site.echo(true));
        script += &format!("curl -sS https://forge.test:{}/; echo @@;", servers.last().unwrap().port);
    }
    site.configure(&format!("ca_files = [{:?}]", site.outside.join("trusted.pem")));
    let said =
        site.shell(&[&site.policy(format!("{PINS}{CREDENTIAL}"))], &script).env("T", TOKEN).done().ok();
    for ((answer, server), (make, _, expected)) in said.split("@@").zip(&servers).zip(&cases) {
        assert!(answer.contains(expected), "{make}: {answer}");
        assert_eq!(server.seen().len(), usize::from(*expected == "\"line\""));
    }
}
