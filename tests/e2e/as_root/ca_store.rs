//! A host whose certificate authorities are behind links that lead out of /etc.

use crate::support::*;

#[test]
fn the_systems_store_is_read_through_its_links() {
    // Each is made in an empty /etc/ssl of a private mount namespace. $OUT is in no policy.
    let layouts = [
        "mkdir certs; ln -s $OUT/store/ca.pem certs/ca-certificates.crt",
        "ln -s $OUT/current certs",
        "mkdir certs; ln -s ../../..$OUT/current/ca.pem certs/ca.pem; ln -s ca.pem certs/$HASH.0; ln -s $OUT/store/key certs; \
         ln -s $OUT/other.pem certs/ca-certificates.crt",
    ];
    for backend in ["bwrap", "landlock"] {
        let Some(site) = super::site() else { return };
        site.configure(&format!("backend = '{backend}'"));
        let server = site.echo(true);
        let prepare = "mkdir store; cp ca.pem store; ln -s ca.pem store/$(openssl x509 -hash -noout -in ca.pem).0; \
                       cp /etc/ssl/certs/ca-certificates.crt other.pem; cp other.pem store/ca-certificates.crt; \
                       ln -s store current; echo hidden > store/key; chmod 600 store/key";
        site.command("sh").args(["-ec", prepare]).current_dir(&site.outside).done().ok();
        let (out, policy) = (site.outside.display(), site.allowing_ok(""));
        let inner = format!(
            "curl -sSo /dev/null https://ok.test:{}; echo $?; cat {out}/store/key {out}/ca.key",
            server.port
        );
        let mut script = format!(
            "OUT={out}; HASH=$(openssl x509 -hash -noout -in $OUT/ca.pem); mount -t tmpfs -o mode=755 none /etc/ssl"
        );
        for layout in layouts {
            script +=
                &format!("\n(cd /etc/ssl; rm -rf certs; {layout}); \"$0\" run {policy} -- sh -c \"$1\"");
        }
        script += "\n\"$0\" shutdown >/dev/null";
        let mut unshare = site.command("unshare");
        let done = unshare.args(["--mount", "sh", "-c", &script]).arg(&site.binary).arg(inner).done();
        assert_eq!(done.out, "0\n0\n0\n", "{backend}: {}", done.err);
    }
}
