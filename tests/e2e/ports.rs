//! Ports and Unix sockets that cross the sandbox's edge.

use std::{
    io::Write,
    net::{TcpListener, TcpStream},
    os::unix::net::UnixListener,
};

use serde_json::json;

use crate::support::*;

#[test]
fn a_forwarded_port_is_the_hosts_and_no_other_is() {
    for site in Site::each_sandbox() {
        let (origin, other) = (Origin::new(), Origin::new());
        let script = format!(
            "curl -s http://localhost:{}/; curl -s http://localhost:{}/; true",
            origin.port, other.port
        );
        let run = |more: &str| {
            site.sh(&[&site.policy(format!("[network]\nforward = [{}]\n{more}", origin.port))], &script).ok()
        };
        assert_eq!([run(""), run("mode = 'none'"), run("deny = ['localhost']")], ["hello", "", ""]);
        assert!(other.seen().is_empty());
    }
}

#[test]
fn a_published_port_is_on_the_hosts_loopback_while_the_run_lasts() {
    for site in Site::each_sandbox() {
        // Below the ephemeral ports, so that no other test's connection takes it.
        let port = std::iter::repeat_with(|| fastrand::u16(10_000..30_000))
            .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
            .unwrap();
        site.write("ws/page", "inside");
        let serve = |ports: &[u16]| {
            let id = site.start_with(
                &format!("{PYTHON} -u -m http.server {port}"),
                json!({"policy": {"network": {"publish": ports}}}),
            );
            site.up(&id);
            let fetched =
                site.command("curl").args(["-s", &format!("http://127.0.0.1:{port}/page")]).done().out;
            site.cli(&["stop", &id]).ok();
            fetched
        };
        assert_eq!(serve(&[port]), "inside");
        assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
        if !site.is_landlock() {
            assert_eq!(serve(&[]), "");
            let _taken = TcpListener::bind(("127.0.0.1", port)).unwrap();
            site.sh(&[&site.policy(format!("network.publish = [{port}]"))], "true")
                .fails(125, "cannot publish port");
        }
    }
}

#[test]
fn only_a_named_socket_can_be_reached() {
    for site in Site::each_sandbox() {
        let [named, other] = ["named", "other"].map(|name| {
            let path = site.outside.join(name);
            let listener = UnixListener::bind(&path).unwrap();
            std::thread::spawn(move || {
                listener.incoming().flatten().try_for_each(|mut client| client.write_all(name.as_bytes()))
            });
            path
        });
        let script = format!(
            "for path in {named:?} {other:?} {:?}; do socat -u UNIX:$path - 2>/dev/null; done; true",
            site.socket
        );
        assert_eq!(site.sh(&[], &script).ok(), "");
        assert_eq!(
            site.sh(&[&site.policy(format!("network.sockets = [{named:?}, {:?}]", site.socket))], &script)
                .ok(),
            "named"
        );
        site.sh(&[&site.policy(format!("network.sockets = [{:?}]", site.outside))], "true")
            .fails(125, "is not a socket");
    }
}

#[test]
fn a_port_closes_a_connection_that_is_one_too_many() {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let greet = |mut client: TcpStream| client.write_all(b"x").map(|()| client);
        listener.incoming().flatten().map(greet).take(257).collect::<Vec<_>>()
    });
    let script = format!(
        "import socket\nheld = []\n\
         while (own := socket.create_connection(('127.0.0.1', {port}))).recv(1): held.append(own)\nprint(len(held))"
    );
    assert_eq!(site.python(&[&site.policy(format!("network.forward = [{port}]"))], &script).ok(), "256\n");
}
