//! SOCKS, IPv6, WebSockets, the record of traffic, and bad input on the proxy's port.

use std::{
    io::{Read, Write},
    net::TcpListener,
    os::fd::AsRawFd,
};

use nix::sys::socket::{MsgFlags, send};
use serde_json::json;

use crate::support::*;

#[test]
fn socks_follows_the_same_rules() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let fetch = |proxy: &str, host: &str| {
            site.sh(
                &[&site.allowing_ok("")],
                &format!("curl -sS -x socks5h://${{HTTP_PROXY#{proxy}}} http://{host}:{}/", origin.port),
            )
        };
        assert_eq!(fetch("http://", "ok.test").ok(), "hello");
        fetch("http://", "no.test").fails(97, "blocked no.test");
        if site.is_landlock() {
            fetch("*@", "ok.test").fails(97, "");
        }
        assert_eq!(origin.seen().len(), 1);
    }
}

#[test]
fn an_ipv6_server_is_reached_in_each_way() {
    let Ok(listener) = TcpListener::bind("[::1]:0") else { return skip("the host has no IPv6 loopback") };
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 999]).and_then(|_| client.write_all(b"HTTP/1.0 200 OK\r\n\r\nsix "));
        }
    });
    let site = Site::new();
    let script = format!(
        "for way in '' -p \"-x socks5://${{HTTP_PROXY#http://}}\"; do curl -sf --noproxy '' $way http://[::1]:{port}/; done; true"
    );
    assert_eq!(site.sh(&[], &script).ok(), "");
    assert_eq!(site.sh(&["--allow-host", &format!("[::1]:{port}")], &script).ok(), "six six six ");
}

const CLIENT: &str = "
import os, socket, urllib.parse
def link():
    return socket.create_connection(('127.0.0.1', urllib.parse.urlsplit(os.environ['HTTP_PROXY']).port), timeout=30)
def send(data):
    own, answer = link(), b''
    try:
        own.sendall(data)
        while piece := own.recv(9999): answer += piece
    except ConnectionError: pass
    return answer
";

#[test]
fn a_websocket_passes_as_plain_http_too() {
    let site = Site::new();
    let server = site.echo(false);
    let script = format!(
        "{CLIENT}own = link(); own.sendall(b'GET http://ok.test:{}/ HTTP/1.1\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n\\r\\n')
print(own.recv(999)[:12]); own.sendall(b'ping\\n'); print(own.recv(99))",
        server.port
    );
    assert_eq!(site.python(&[&site.allowing_ok("")], &script).ok(), "b'HTTP/1.1 101'\nb'PING\\n'\n");
}

#[test]
fn bad_input_is_refused_and_the_run_goes_on() {
    let (site, origin) = (Site::new(), Origin::new());
    let script = format!(
        r#"{CLIENT}
greeting = b'\5\1\0'
for data in b'\5\0', b'\5\1\1', greeting + b'\5\2\0\1\0\0\0\0\0\1', greeting + b'\5\1\0\11', greeting + b'\5\1\0\3\2\0\xff\0\1', greeting + b'\4\1\0\1':
    print(send(data)[:4].hex())
print(send(b'\4\1\0\1\0\0\0\1\0')[:12], send(b'GET http://ok.test/ HTTP/1.1\r\nX: ' + b'x' * 999999)[:12] in (b'', b'HTTP/1.1 431'))
print(send(b'CONNECT ok.test:{0} HTTP/1.1\r\n\r\n\x16\3\1\0\5junk!')[:12])
print([send(b'GET http://ok.test:{0}/ HTTP/1.0\r\n' + b'a: b\r\n' * n + b'\r\n')[9:12] for n in (256, 257)])
print(send(b'PUT http://ok.test:{0}/count HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n')[9:12])
held = [link() for _ in range(512)]
print(send(b'GET http://ok.test:{0}/ HTTP/1.0\r\n\r\n')[9:12], send(greeting + b'\5\1\0\3\7ok.test\0\1')[:4].hex())
for own in held: own.sendall(b'\5\0'); own.recv(2); own.recv(1)
print(send(b'GET http://ok.test:{0}/ HTTP/1.0\r\n\r\n')[-5:])"#,
        origin.port
    );
    let expected = "05ff\n05ff\n05000507\n05000508\n05000508\n05000501\nb'HTTP/1.1 400' True\nb'HTTP/1.1 200'\n[b'200', b'431']\nb'400'\nb'503' 05000501\nb'hello'\n";
    assert_eq!(site.python(&[&site.allowing_ok("")], &script).ok(), expected);
}

#[test]
fn a_run_records_the_hosts_that_it_reached_with_their_bytes() {
    let (site, origin) = (Site::new(), Origin::new());
    let url = format!("http://ok.test:{}/", origin.port);
    site.sh(&[&site.allowing_ok("")], &format!("curl -s {url}; curl -sp {url}; curl -s http://no.test/"))
        .ok();
    let (sent, answer) = (
        origin.seen().concat().len(),
        "HTTP/1.1 200 OK\r\ncontent-length: 5\r\nconnection: close\r\n\r\nhello",
    );
    let expected = json!([{"target": format!("ok.test:{}", origin.port), "connections": 2, "bytesSent": sent, "bytesReceived": 2 * answer.len()}]);
    assert_eq!(site.last()["hosts"], expected);
}

#[test]
fn a_large_download_comes_through_a_tunnel_whole_and_is_counted() {
    let mut bytes = vec![0; 24 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    for site in Site::each_sandbox() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, sent) = (listener.local_addr().unwrap().port(), bytes.clone());
        let server = std::thread::spawn(move || {
            let mut client = listener.accept()?.0;
            std::io::copy(&mut &sent[..], &mut client)?;
            client.shutdown(std::net::Shutdown::Write)?;
            std::io::copy(&mut client, &mut std::io::sink())
        });
        let script = format!("curl -sSp --http0.9 -o got http://ok.test:{port}");
        site.sh(&[&site.allowing_ok("")], &script).ok();
        server.join().unwrap().unwrap();
        assert!(std::fs::read(site.ws.join("got")).unwrap() == bytes);
        assert_eq!(site.last()["hosts"][0]["bytesReceived"], bytes.len());
    }
}

#[test]
fn urgent_data_does_not_stall_a_download() {
    let site = Site::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = std::thread::spawn(move || {
        let mut client = listener.accept()?.0;
        for _ in 0..4 {
            client.write_all(&vec![b'x'; 8 << 20])?;
            send(client.as_raw_fd(), b"!", MsgFlags::MSG_OOB)?;
            client.write_all(b"end")?;
            // Nothing more comes, to wake the proxy, until the client has had it all.
            client.read_exact(&mut [0])?;
        }
        std::io::Result::Ok(())
    });
    let script = format!(
        "{CLIENT}own = link(); own.sendall(b'CONNECT ok.test:{port} HTTP/1.1\\r\\n\\r\\n'); reader = own.makefile('rb')
while reader.readline().strip(): pass
for _ in range(4): print(reader.read((8 << 20) + 3)[-4:].decode()); own.sendall(b'.')"
    );
    assert_eq!(site.python(&[&site.allowing_ok("")], &script).ok(), "xend\n".repeat(4));
    server.join().unwrap().unwrap();
}
