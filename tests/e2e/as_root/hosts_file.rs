//! A host whose `/etc/hosts` has further names for loopback.

use crate::support::*;

#[test]
fn such_a_name_leads_to_the_runs_own_server_unless_the_policy_pins_it() {
    for backend in ["bwrap", "landlock"] {
        let Some(site) = super::site() else { return };
        site.configure(&format!("backend = '{backend}'"));
        let port = Origin::new().port;
        let hosts = site.write("outside/hosts", "127.0.0.1 localhost app.test db.test any.test # for work\n");
        let policy = site.policy(format!(
            "network.allow = ['db.test:{port}', 'any.test']\nnetwork.hosts = {{ 'db.test' = '127.0.0.1', 'any.test' = '127.0.0.1' }}"
        ));
        let inner = format!(
            "import http.server as h, socket, threading, urllib.request as u\n\
             s = h.HTTPServer(('', 0), h.SimpleHTTPRequestHandler); threading.Thread(target=s.serve_forever, daemon=True).start()\n\
             for name in 'app.test', socket.gethostname(): print(u.urlopen(f'http://{{name}}:{{s.server_port}}/').status)\n\
             print(u.build_opener(u.ProxyHandler({{}})).open('http://db.test:{port}/').read().decode())"
        );
        let script = format!(
            "mount --bind {hosts} /etc/hosts; \"$0\" run {policy} -- {PYTHON} -c \"$1\"; \"$0\" events last >&2; \"$0\" shutdown >&2"
        );
        let mut unshare = site.command("unshare");
        let done = unshare.args(["--mount", "sh", "-c", &script]).arg(&site.binary).arg(inner).done();
        assert_eq!(done.out, "200\n200\nhello\n", "{backend}: {}", done.err);
        assert_has(&done.err, "--allow-host any.test:PORT");
    }
}
