//! Stdin, stdout and stderr.

use std::{io::Write, process::Stdio};

use serde_json::json;

use crate::support::*;

#[test]
fn every_byte_passes_both_ways_at_once() {
    // Far more than the pipes hold, so that feeding stdin before reading stdout would deadlock.
    let data: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    for site in Site::each_backend() {
        let done = site.shell(&[], "cat; printf oops >&2; exit 3").fed(&data);
        assert_eq!((done.code, done.bytes == data, &*done.err), (3, true, "oops"));
        assert!(site.cli(&["logs", "last"]).bytes == data);
    }
}

#[test]
fn stdin_is_closed_unless_it_is_asked_for() {
    let site = Site::served(&[]);
    let prompt = "a long prompt ".repeat(100_000);
    for (more, expected) in [(json!({}), ""), (json!({"stdin": prompt}), &*prompt)] {
        let id = site.start_with("cat", more);
        assert_eq!(outcome(&site.wait(&id)), "succeeded/exited");
        assert!(output_of(&site.events(&id)) == expected.as_bytes());
    }
    let detached = site.pinfold(&["run", "-d", "--", "cat"]).stdin(Stdio::piped()).done().ok();
    assert_eq!(outcome(&site.wait(detached.trim())), "succeeded/exited");
}

#[test]
fn input_that_the_command_never_reads_does_no_harm() {
    let site = Site::served(&[]);
    for script in ["echo done", "exec <&-; sleep 0.2; echo done"] {
        let done = site.shell(&[], script).fed(&vec![b'x'; 4 << 20]);
        assert_eq!((done.code, &*done.out, &*done.err), (0, "done\n", ""));
        assert_eq!(
            outcome(&site.wait(&site.start_with(script, json!({"stdin": "x".repeat(1 << 20)})))),
            "succeeded/exited"
        );
    }
    assert_eq!(site.shell(&[], "echo done").stdin(Stdio::piped()).done().ok(), "done\n");
}

#[test]
fn a_conversation_is_not_held_up_by_buffers() {
    let site = Site::new();
    let mut client =
        site.shell(&[], "while read line; do printf \"got $line;\"; done").stdin(Stdio::piped()).begin();
    let mut stdin = client.stdin();
    for word in ["one", "two"] {
        writeln!(stdin, "{word}").unwrap();
        client.until_out(word);
    }
    drop(stdin);
    assert_eq!(client.finish().ok(), "got one;got two;");
}

#[test]
fn a_huge_line_passes_with_flat_memory() {
    const LENGTH: usize = 100_000_000;
    let site = Site::served(&[]);
    let mut client = site
        .shell(&[], &format!("head -c {LENGTH} /dev/zero | tr '\\0' x; cat"))
        .stdin(Stdio::piped())
        .begin();
    until("it has all arrived", || client.out_len() == LENGTH);
    for pid in [client.pid(), site.daemon_pid(), ancestor(&site.last(), "pinfold-keeper")] {
        assert!(peak_memory(pid) < LENGTH as u64 * 4 / 5, "{pid} took {}", peak_memory(pid));
    }
    drop(client.stdin());
    assert!(client.finish().bytes.iter().all(|byte| *byte == b'x'));
}

#[test]
fn a_character_split_across_reads_stays_text_and_other_bytes_are_base64() {
    let site = Site::served(&[]);
    // Three bytes each, so that reads of any power of two end inside one.
    site.python(&[], "import sys; sys.stdout.write('€' * 100000)").ok();
    let events = site.events_of("last", "stdout");
    assert!(events.len() > 1 && output_of(&events) == "€".repeat(100_000).as_bytes());
    assert!(events.iter().all(|event| event["text"].is_string()));

    // The start of a character that never gets its end must still come through.
    let id = site.start_with("printf 'a\\342'; cat; printf '\\377\\342'", json!({"openStdin": true}));
    until("the held byte is given up on", || output_of(&site.events(&id)) == b"a\xe2");
    site.post(&format!("/api/runs/{id}/stdin?close=true"), "").json(200);
    site.wait(&id);
    assert_eq!(output_of(&site.events(&id)), b"a\xe2\xff\xe2");
    assert_eq!(site.events_of(&id, "stdout").last().unwrap()["base64"], "/+I=");
}

#[test]
fn a_reader_that_stops_reading_does_not_stall_the_agent() {
    let site = Site::served(&[]);
    let mut client = site.shell(&[], "head -c 20000000 /dev/zero").stdout(Stdio::piped()).spawn().unwrap();
    until("the run exists", || site.get("/api/runs/last").status == 200);
    assert_eq!(outcome(&site.wait("last")), "succeeded/exited");
    assert_eq!(std::io::copy(client.stdout.as_mut().unwrap(), &mut std::io::sink()).unwrap(), 20_000_000);
    assert!(client.wait().unwrap().success());
}

#[test]
fn a_reader_that_leaves_ends_the_run_quietly() {
    let site = Site::served(&[]);
    let script = "(\"$0\" run -- sh -c 'while echo y; do sleep 0.01; done'; echo $? >&2) | head -n 1";
    let done = site.command("sh").args(["-c", script]).arg(&site.binary).done();
    assert_eq!(
        (&*done.out, &*done.err, &*outcome(&site.wait("last"))),
        ("y\n", "141\n", "stopped/client_gone")
    );
}

#[test]
fn the_streams_can_be_opened_by_name_and_there_is_no_terminal_to_type_into() {
    let site = Site::new();
    let inner = "echo out > /dev/stdout; (: < /dev/tty) 2>/dev/null || echo no terminal";
    let on_a_terminal = |command: &str| {
        let script = format!("import pty, sys; pty.spawn({command} + ['sh', '-c', sys.argv[2]])");
        site.command(PYTHON)
            .args(["-c", &script])
            .arg(&site.binary)
            .arg(inner)
            .stdin(Stdio::piped())
            .done()
            .ok()
    };
    assert_eq!(on_a_terminal("[sys.argv[1], 'run', '--']"), "out\r\nno terminal\r\n");
    assert_eq!(on_a_terminal("[]"), "out\r\n");
}
