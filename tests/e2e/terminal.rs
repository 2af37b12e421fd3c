//! Runs with a terminal, and attaching to them.

use std::{io::Write, process::Stdio};

use serde_json::json;

use crate::support::*;

#[test]
fn a_run_gets_a_terminal_of_its_own_and_no_deadline() {
    for site in Site::each_backend() {
        let script = "test -t 0 && test -t 1 && test -t 2 && tty >/dev/null && stty size > /dev/tty; echo err > /dev/stderr; exit 3";
        let done = site.sh(&["-t"], script);
        assert_eq!((done.code, &*done.out, &*done.err), (3, "24 80\r\nerr\r\n", ""));
        let limits = &site.last()["limits"];
        assert!(limits["timeoutMs"].is_null() && limits["quietTimeoutMs"].is_null());
        assert_eq!(site.sh(&["-t", "--timeout", "300ms"], "sleep 300").code, 124);
    }
}

#[test]
fn stdin_may_be_a_pipe_and_its_end_is_passed_on() {
    let site = Site::new();
    for input in ["one\ntwo\n", "one\ntwo"] {
        site.shell(&["-t"], "cat > typed").fed(input.as_bytes()).ok();
        assert_eq!(site.read("typed").unwrap(), input);
    }
}

#[test]
fn a_confined_run_cannot_type_into_its_terminal() {
    let script = "import fcntl, termios\ntry: fcntl.ioctl(0, termios.TIOCSTI, b'x')\nexcept OSError as error: print(error.errno)";
    Site::bwrap_and_landlock()
        .for_each(|site| assert_eq!(site.python(&["-t"], script).ok(), format!("{}\r\n", libc::EPERM)));
}

#[test]
fn resizing_and_ctrl_c_reach_the_foreground_job() {
    let site = Site::served(&[]);
    let script = "trap 'stty size' WINCH; stty size; while :; do sleep 0.05; done";
    let id = site.start_with(script, json!({"tty": true, "ttySize": {"rows": 10, "cols": 20}}));
    site.up(&id);
    site.post(&format!("/api/runs/{id}/resize"), json!({"rows": 50, "cols": 132})).json(200);
    until("it sees the new size", || output_of(&site.events(&id)) == b"10 20\r\n50 132\r\n");
    site.post(&format!("/api/runs/{id}/resize"), json!({"rows": 0, "cols": 1})).error(400, "invalid_request");
    site.post(&format!("/api/runs/{id}/stdin"), "\x03");
    assert_eq!(site.wait(&id)["signal"], "SIGINT");

    let plain = site.start("sleep 300");
    site.post(&format!("/api/runs/{plain}/resize"), json!({"rows": 1, "cols": 1})).error(409, "no_terminal");
    site.cli(&["attach", &plain]).fails(125, "has no terminal");
}

#[test]
fn attach_replays_recent_output_detaches_and_returns() {
    let site = Site::served(&[]);
    let id = site
        .sh(&["-t", "-d"], "seq 50000; while read line; do test $line = quit && exit 5; echo got $line; done")
        .ok()
        .trim()
        .to_owned();
    until("it has printed", || output_of(&site.events(&id)).ends_with(b"50000\r\n"));
    let visit = |seen: &str, typed: &str, echoed: &str, then: &[u8]| {
        let mut client = site.pinfold(&["attach", &id]).stdin(Stdio::piped()).begin();
        let mut keys = client.stdin();
        client.until_out(seen);
        writeln!(keys, "{typed}").unwrap();
        client.until_out(echoed);
        keys.write_all(then).unwrap();
        client.finish()
    };
    let first = visit("50000", "one", "got one", b"\x10\x11");
    assert!(first.out.contains("\n45000\r") && !first.out.contains("\n1000\r"));
    first.fails(0, "detached");
    site.crash();
    site.serve(&[]);
    assert_eq!(visit("got one", "two", "got two", b"quit\n").code, 5);
}

#[test]
fn the_clients_own_terminal_gives_its_size_and_is_left_as_it_was() {
    let script = "import fcntl, os, struct, subprocess, sys, termios\nmaster, own = os.openpty()\n\
                  fcntl.ioctl(own, termios.TIOCSWINSZ, struct.pack('4H', 33, 99, 0, 0)); before = termios.tcgetattr(own)\n\
                  client = subprocess.Popen([sys.argv[1], 'run', '-t', '--', 'sh', '-c', 'stty size; read x'], stdin=own, stdout=own)\n\
                  seen = os.read(master, 5); during = termios.tcgetattr(own); os.write(master, b'\\r'); client.wait()\n\
                  print(seen.decode(), during != before, termios.tcgetattr(own) == before)";
    let site = Site::new();
    assert_eq!(site.command(PYTHON).args(["-c", script]).arg(&site.binary).done().ok(), "33 99 True True\n");
}

#[test]
fn the_modes_of_a_program_that_is_ended_or_left_running_are_undone() {
    let script = "import os, subprocess, sys\nmaster, own = os.openpty(); seen = b''\n\
                  client = subprocess.Popen(sys.argv[2:], stdin=own, stdout=own); os.close(own)\n\
                  while b'up' not in seen: seen += os.read(master, 99)\n\
                  os.write(master, sys.argv[1].encode())\n\
                  try:\n while True: seen += os.read(master, 99)\n\
                  except OSError: print(seen.decode().split('up')[1], end='')";
    let (site, program) = (Site::new(), r"stty -echo; printf '\033[?1049hup'; read line");
    let after = |keys: &str, words: &[&str]| {
        site.command(PYTHON).args(["-c", script, keys]).arg(&site.binary).args(words).done().ok()
    };
    let foreground = ["run", "-t", "--", "sh", "-c", program];
    assert_eq!([after("\r", &foreground), after("\x03", &foreground)], ["", "\x1b[?1049l"]);
    site.sh(&["-t", "-d"], program).ok();
    assert_eq!(after("\x10\x11", &["attach", "last"]), "\x1b[?1049l");
}
