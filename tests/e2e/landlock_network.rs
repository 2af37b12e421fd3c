//! Under Landlock the keeper makes a run's socket calls. They must behave as the kernel's do, and reach no socket of
//! the host's.

use std::{net::UdpSocket, process::Stdio};

use crate::support::*;

const PRELUDE: &str = "
import errno, os, signal, sys, threading
from socket import *
def udp(at=None, family=AF_INET):
    s = socket(family, SOCK_DGRAM)
    if at is not None: s.bind((at, 0))
    return s
def port(s): return s.getsockname()[1]
def error(act):
    try: act()
    except OSError as failed: return errno.errorcode[failed.errno]
def second_thread(): threading.Thread(target=threading.Event().wait, daemon=True).start()
";

fn landlock() -> impl Iterator<Item = Site> {
    Site::each(&["backend = 'landlock'", "backend = 'landlock'\nlandlock_abi = 2"])
}

#[track_caller]
fn python(site: &Site, script: &str) -> String {
    site.python(&[], &format!("{PRELUDE}{script}")).ok()
}

#[track_caller]
fn prints_as_outside(script: &str, expected: &str) {
    for site in landlock() {
        let outside = site.command(PYTHON).args(["-c", &format!("{PRELUDE}{script}")]).done().ok();
        assert_eq!(outside, expected);
        assert_eq!(python(&site, script), expected);
    }
}

#[test]
fn a_runs_udp_sockets_reach_each_other() {
    let script = "
for family, at, to in [(AF_INET, '127.0.0.1', '127.0.0.1'), (AF_INET, '', '127.0.0.1'), (AF_INET, '', '0.0.0.0'),
                       (AF_INET6, '::1', '::1'), (AF_INET6, '::', '::1'), (AF_INET6, '::', '::ffff:127.0.0.1')]:
    server, client = udp(at, family), udp(None, family)
    client.sendto(b'a', (to, port(server)))
    first, source = server.recvfrom(9)
    server.sendmsg([b'b', b'c'], [], 0, source)
    second = client.recvmsg(9)[0]
    client.connect((to, port(server))); client.send(b'd')
    print((first + second + server.recv(9)).decode(), source[1] == port(client))
server = udp('127.0.0.1'); at = server.getsockname(); server.close()
early = udp(); early.connect(at); early.send(b'lost')
print(error(lambda: early.recv(9)))
late = udp(); late.bind(at); early.send(b'late')
print(late.recv(9).decode(), os.get_inheritable(late.fileno()))
";
    prints_as_outside(script, &format!("{}ECONNREFUSED\nlate False\n", "abcd True\n".repeat(6)));
}

#[test]
fn no_datagram_reaches_a_service_of_the_host() {
    let received = |site: &Site| {
        let host = UdpSocket::bind("127.0.0.1:0").unwrap();
        let script = format!("to = ('127.0.0.1', {})", host.local_addr().unwrap().port())
            + "
udp().sendto(b'sendto', to)
udp().sendmsg([b'sendmsg'], [], 0, to)
udp().sendto(b'unspecified', ('0.0.0.0', to[1]))
udp(None, AF_INET6).sendto(b'mapped', ('::ffff:127.0.0.1', to[1]))
s = udp(); s.connect(to); s.send(b'connected')
own = udp('127.0.0.1'); s = udp(); s.connect(own.getsockname()); s.sendto(b'redirected', to)
";
        python(site, &script);
        host.set_nonblocking(true).unwrap();
        let (mut received, mut buffer) = (Vec::new(), [0; 16]);
        while let Ok(length) = host.recv(&mut buffer) {
            received.push(String::from_utf8_lossy(&buffer[..length]).into_owned());
        }
        received.join(" ")
    };
    for site in landlock() {
        assert_eq!(received(&site), "");
    }
    assert_eq!(received(&Site::unconfined()), "sendto sendmsg unspecified mapped connected redirected");
}

#[test]
fn an_address_that_changes_during_a_send_leads_nowhere_new() {
    // One thread flips a sockaddr between the run's own port and a host's, while another sends to it.
    let script = "
import ctypes as c, struct
libc, own, s = c.CDLL(None), udp('127.0.0.1'), udp()
to = lambda port: struct.pack('=H', AF_INET) + struct.pack('!H4B8x', port, 127, 0, 0, 1)
good, bad = to(port(own)), to(HOST_PORT); at = c.create_string_buffer(good)
def flip():
    while True: c.memmove(at, bad, 16); c.memmove(at, good, 16)
s.sendto(b'x', own.getsockname())
sys.setswitchinterval(1e-5); threading.Thread(target=flip, daemon=True).start()
for _ in range(300): libc.sendto(s.fileno(), b'x', c.c_size_t(1), 0, at, 16)
print(own.recv(9).decode())
";
    for site in landlock() {
        let host = UdpSocket::bind("127.0.0.1:0").unwrap();
        let port = host.local_addr().unwrap().port().to_string();
        assert_eq!(python(&site, &script.replace("HOST_PORT", &port)), "x\n");
        host.set_nonblocking(true).unwrap();
        assert!(host.recv(&mut [0]).is_err());
    }
}

#[test]
fn the_host_cannot_take_a_port_that_a_runs_udp_socket_is_connected_to() {
    let host_can_bind = |site: &Site| {
        let script = "
server, client = udp('127.78.0.2'), udp()
client.connect(server.getsockname()); server.close()
print(client.getpeername()[1], flush=True); sys.stdin.read()
";
        let script = format!("{PRELUDE}{script}");
        let run = site.pinfold(&["run", "--", PYTHON, "-c", &script]).stdin(Stdio::piped()).begin();
        run.until_out("\n");
        UdpSocket::bind(("127.78.0.2", run.out().trim().parse().unwrap())).is_ok()
    };
    for site in landlock() {
        assert!(!host_can_bind(&site));
    }
    assert!(host_can_bind(&Site::unconfined()));
}

#[test]
fn a_run_cannot_share_a_port_with_a_service_of_the_host() {
    let sharing = "
def share(tcp_port, udp_port):
    a, b = socket(), udp()
    for s in a, b: s.setsockopt(SOL_SOCKET, SO_REUSEPORT, 1)
    a.bind(('127.0.0.1', tcp_port))
    return a, b, error(a.listen), error(lambda: b.bind(('127.0.0.1', udp_port)))
";
    let errors = |site: &Site| {
        let serve = "a, b, *_ = share(0, 0); print(port(a), ',', port(b), flush=True); sys.stdin.read()";
        let mut host = site.command(PYTHON);
        let host = host.args(["-c", &format!("{PRELUDE}{sharing}{serve}")]).stdin(Stdio::piped()).begin();
        host.until_out("\n");
        python(site, &format!("{sharing}print(*share({})[2:])", host.out()))
    };
    for site in landlock() {
        assert_eq!(errors(&site), "EADDRINUSE EADDRINUSE\n");
    }
    assert_eq!(errors(&Site::unconfined()), "None None\n");
}

#[test]
fn a_server_is_reached_by_every_spelling_of_its_address_however_many_came_after_it() {
    let script = "
first = create_server(('', 0))
# Enough for the keeper to forget those that have closed.
for _ in range(300): create_server(('127.0.0.1', 0)).close()
dual = create_server(('::', 0), family=AF_INET6, dualstack_ipv6=True)
for server, to in [(first, '127.0.0.1'), (first, '0.0.0.0'), (first, '127.0.0.9'), (dual, '::1'), (dual, '::'), (dual, '127.0.0.1')]:
    for timeout in None, 60:
        client = create_connection((to, port(server)), timeout); server.accept()[0].send(client.getpeername()[0].encode())
        print(client.recv(99).decode(), end=' ')
";
    let peers = ["127.0.0.1", "127.0.0.1", "127.0.0.9", "::1", "::1", "127.0.0.1"];
    prints_as_outside(script, &peers.map(|peer| format!("{peer} {peer} ")).concat());
}

#[test]
fn a_program_with_threads_sends_messages_and_descriptors_as_outside() {
    let script = "
second_thread()
for kind in SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM:
    (a, b), (reader, writer) = socketpair(AF_UNIX, kind), os.pipe()
    send_fds(a, [b'one', b'two'], [writer])
    data, [copy], *_ = recv_fds(b, 99, 1)
    os.write(copy, data); print(os.read(reader, 99).decode())

(a, b), data, got = socketpair(), os.urandom(3 << 20), []
reader = threading.Thread(target=lambda: got.append(b.recv(len(data), MSG_WAITALL))); reader.start()
sent = a.sendmsg([data[:7], data[7:]]); reader.join()
print(sent == len(data), got == [data])

a.setblocking(False)
while not (full := error(lambda: a.sendmsg([data]))): pass
a.setblocking(True)
def interrupt(*_): raise OSError(errno.EINTR, '')
signal.signal(signal.SIGALRM, interrupt)
interrupted = error(lambda: (signal.setitimer(signal.ITIMER_REAL, 0.05), a.sendmsg([data])))
signal.signal(signal.SIGPIPE, lambda *_: print('SIGPIPE')); b.close()
print(full, interrupted, error(lambda: a.sendmsg([b'x'])))

named = socket(AF_UNIX, SOCK_DGRAM); named.bind('log')
socket(AF_UNIX, SOCK_DGRAM).sendto(b'line', 'log'); os.unlink('log')
print(named.recv(9).decode(), if_nameindex()[0][1])
";
    prints_as_outside(script, "onetwo\nonetwo\nonetwo\nTrue True\nSIGPIPE\nEAGAIN EINTR EPIPE\nline lo\n");
}

#[test]
fn a_reply_to_a_lookup_comes_from_the_name_server_that_was_asked() {
    // As musl asks, and then as glibc and c-ares do. Each drops a reply from any other source.
    let script = r"
query = bytes([0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]) + b'\2ok\4test\0\0\1\0\1'
for family, server in (AF_INET, '127.78.0.53'), (AF_INET6, '::ffff:127.78.0.53'):
    s = udp('', family); s.sendto(query, (server, 53))
    reply, _, _, source = s.recvmsg(512)
    print(source[:2] == (server, 53), reply[-4], end=' ')
    s.connect((server, 53)); s.send(query)
    reply, source = s.recvfrom(512)
    print(source[:2] == s.getpeername()[:2] == (server, 53), reply[-4])
";
    for site in landlock() {
        let done = site.python(&[&site.allowing_ok("")], &format!("{PRELUDE}{script}"));
        assert_eq!(done.ok(), "True 198 True 198\n".repeat(2));
    }
}
