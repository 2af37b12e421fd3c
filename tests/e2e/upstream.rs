//! Going out through the host's own proxy, which alone knows the `.test` names here.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::*;

const ALLOW: &str = "network.allow = ['ok.test', 'near.test']";

fn behind(password: &str, bypass: &[&str]) -> (Site, Upstream) {
    let site = Site::new();
    let upstream = Upstream::new(&site);
    site.configure(&(site.authority() + &upstream.config(password, bypass)));
    (site, upstream)
}

#[test]
fn only_what_is_allowed_and_not_bypassed_goes_upstream() {
    let origin = Origin::new();
    let script = format!(
        "for host in ok near no; do curl -s -o /dev/null -w '%{{http_code}} ' http://$host.test:{}/; done",
        origin.port
    );
    for (bypass, statuses, count) in [(&[][..], "200 200 403 ", 2), (&["near.test"], "200 502 403 ", 1)] {
        let (site, upstream) = behind(Upstream::PASSWORD, bypass);
        assert_eq!(site.sh(&[&site.policy(ALLOW)], &script).ok(), statuses);
        assert_eq!(upstream.seen().len(), count);
        assert_eq!(upstream.seen()[0], format!("GET http://ok.test:{}/", origin.port));
    }
}

#[test]
fn a_wrong_password_is_named_as_the_cause() {
    let ((site, _upstream), origin) = (behind("wrong", &[]), Origin::new());
    let script =
        format!("curl -s http://ok.test:{0}/; curl -sSp http://ok.test:{0}/ 2>&1; true", origin.port);
    let said = site.sh(&[&site.policy(ALLOW)], &script).ok();
    assert_has(&said, "check the password in upstream_proxy");
    assert_has(&said, "502");
    assert!(origin.seen().is_empty());
}

#[test]
fn a_run_never_sees_the_password_even_when_it_is_quoted_back() {
    let (site, _upstream) = behind(Upstream::PASSWORD, &[]);
    let said = site.sh(&[&site.policy(ALLOW)], "env; curl -sS -X TRACE http://ok.test:1/").ok();
    assert_has(&said, "Basic ************");
    for form in ["p@ss", Upstream::PASSWORD, &BASE64_STANDARD.encode("user:p@ss")] {
        assert!(!said.contains(form), "{said}");
        assert_eq!(site.files_with(&site.base.join("state"), form), "");
    }
}

#[test]
fn a_credential_goes_through_it_inside_tls() {
    let (site, upstream) = behind(Upstream::PASSWORD, &[]);
    let server = site.echo(true);
    let policy = site.policy("[credentials.forge]\nenv = 'T'\nhosts = ['forge.test']");
    let script = format!("curl -fsS -H \"Authorization: $T\" https://forge.test:{}/", server.port);
    assert!(!site.shell(&[&policy], &script).env("T", TOKEN).done().ok().contains(TOKEN));
    assert_eq!(server.seen()[0]["authorization"], TOKEN);
    assert!(server.seen()[0]["proxy-authorization"].is_null());
    assert_eq!(upstream.seen(), [format!("CONNECT forge.test:{}", server.port)]);
}
