//! What the keeper serves to a run under Landlock: terminals, entries in /tmp and IPC objects. The host's stay out of reach.

use std::{fs, io::Write, process::Stdio};

use nix::sys::signal::Signal;

use crate::support::*;

/// Ubuntu 24.04's ABI.
fn landlock() -> Site {
    with_abi(4)
}

fn with_abi(abi: u32) -> Site {
    let site = Site::new();
    site.configure(&format!("backend = 'landlock'\nlandlock_abi = {abi}"));
    site.serve(&[]);
    site
}

/// A prefix in /tmp that nothing else uses.
fn in_tmp(site: &Site) -> String {
    format!("/tmp/{}", site.root.file_name().unwrap().to_str().unwrap())
}

fn left_in_tmp(site: &Site) -> Vec<String> {
    let paths = fs::read_dir("/tmp").unwrap().map(|entry| entry.unwrap().path().display().to_string());
    paths.filter(|path| path.starts_with(&in_tmp(site))).collect()
}

#[test]
fn a_run_opens_terminals_of_its_own() {
    let script = "import os, pty\n\
        master, slave = os.openpty()\n\
        again = os.open(os.ttyname(slave), os.O_WRONLY | os.O_NOCTTY)\n\
        os.write(again, b'by name'); print(os.read(master, 99).decode(), os.get_inheritable(again))\n\
        os.close(slave); os.close(again)\n\
        try: os.read(master, 1)\n\
        except OSError: print('hung up', flush=True)\n\
        pty.spawn(['sh', '-c', 'echo own > /dev/tty; echo err > /dev/stderr'])";
    for abi in [2, 4] {
        assert_eq!(with_abi(abi).python(&[], script).ok(), "by name False\nhung up\nown\r\nerr\r\n");
    }
    let script = "script -qec 'test -t 0 && echo script' /dev/null; \
                  tmux new -d 'test -t 0 && echo tmux > said; tmux wait -S done' \\; wait done; cat said";
    let site = landlock();
    assert_eq!(site.sh(&["-e", "SHELL=/bin/sh", "-e", "TERM=xterm"], script).ok(), "script\r\ntmux\n");
    let expect = "spawn -noecho sh -c {echo asked > /dev/tty; read it; stty -F $(tty) -echo && echo got $it}; \
                  expect asked; send yes\\r; expect eof";
    assert_has(site.cli(&["run", "--", "expect", "-c", expect]).ok(), "got yes");
}

#[test]
fn a_terminal_of_the_host_cannot_be_opened_even_under_a_number_that_the_run_has_had() {
    let script = "import os, sys\n\
        for fd in [fd for _ in range(8) for fd in os.openpty()]: os.close(fd)\n\
        print('closed', flush=True)\n\
        try: os.open(input(), os.O_RDWR | os.O_NOCTTY); print('opened')\n\
        except PermissionError: print('refused')";
    for (site, expected) in [(landlock(), "refused"), (Site::unconfined(), "opened")] {
        let mut run = site.pinfold(&["run", "--", PYTHON, "-c", script]).stdin(Stdio::piped()).begin();
        run.until_out("closed");
        let own = nix::pty::openpty(None, None).unwrap();
        writeln!(run.stdin(), "{}", nix::unistd::ttyname(&own.slave).unwrap().display()).unwrap();
        run.until_out(expected);
    }
}

#[test]
fn entries_in_tmp_behave_as_outside_and_go_with_the_run() {
    let script = "set -e; umask 027; echo one > $T.log; echo two >> $T.log; sed -i s/one/1/ $T.log; cat $T.log
        printf '#!/bin/sh\\necho ran\\n' > $T.sh; chmod +x $T.sh; $T.sh
        mkdir -p $T.d/a; cp /bin/echo $T.d/a; $T.d/a/echo deep; mv $T.d $T.e; find $T.e | wc -l
        stat -c '%F %a %h' $T.log; stat -c '%F %a' $T.e; rmdir $T.e 2>&1 | grep -o 'not empty'
        mv $T.log here; mv here $T.back; mv $T.back $T.sh; (cd /tmp; cat ${T#/tmp/}.sh; touch ${T#/tmp/}.new)
        ln -s $T.e $T.link; ls $T.link; ln -sfn $T.sh $T.link; cat $T.link; ln -s x $T.y; readlink $T.y
        ln -s $T.e $T.gone; rm $T.gone; ls $T.e
        exec 3> $T.held 4< $T.held; rm $T.held; echo kept >&3
        for n in $(seq 40); do echo $n > $T.again; test ! -L $T.again; rm $T.again; mkdir $T.again; rmdir $T.again; done
        cat <&4; ls /tmp | grep -F ${T#/tmp/}. | cut -d. -f2
        /usr/bin/python3 -c \"import ctypes, socket; print(ctypes.CDLL(None).tmpfile() != 0); \
            server = socket.socket(1); server.bind('$T.sock'); server.listen(); socket.socket(1).connect('$T.sock')\"";
    for site in [with_abi(2), landlock()] {
        let script = format!("T={}; {script}", in_tmp(&site));
        let inside = site.sh(&[], &script);
        assert_eq!((&*inside.err, left_in_tmp(&site)), ("", vec![]));
        let outside = site.command("sh").args(["-c", &format!("{script}; rm -r $T.*")]).done();
        assert_eq!(inside.ok(), outside.ok());
    }
}

#[test]
fn beyond_its_spares_a_run_gets_links_in_tmp_and_a_warning() {
    let site = landlock();
    let script = "set -e; for n in $(seq 30); do echo $n > $T.f$n; mkdir $T.d$n; done; cp $T.f30 $T.d30/x; cat $T.d30/x";
    let run = site.sh(&[], &format!("T={}; {script}", in_tmp(&site)));
    assert_has(&run.err, "symbolic links into $TMPDIR");
    assert_eq!((run.ok(), left_in_tmp(&site)), ("30\n".into(), vec![]));
}

#[test]
fn the_hosts_entries_in_tmp_and_the_names_that_its_programs_trust_are_out_of_reach() {
    for (site, expected) in
        [(landlock(), ""), (Site::unconfined(), "list read write link inside reserved replace remove ")]
    {
        let (own, name) = (in_tmp(&site), site.root.file_name().unwrap().to_str().unwrap());
        fs::write(format!("{own}.file"), "host").unwrap();
        fs::create_dir(format!("{own}.dir")).unwrap();
        let script = format!(
            "try() {{ sh -c \"$2\" >/dev/null 2>&1 && printf \"$1 \"; }}; echo own > {own}.own
             try list 'ls /tmp | grep {name}.file'; try read 'cat {own}.file'; try write 'echo >> {own}.file'
             try link 'ln -s {own}.file {own}.link && cat {own}.link && echo >> {own}.link'; rm -f {own}.link
             try inside 'mkdir {own}.dir/x && rmdir {own}.dir/x'; try reserved 'mkdir /tmp/tmux-{name} && rmdir /tmp/tmux-{name}'
             try replace 'mv {own}.own {own}.file'; try remove 'rm {own}.file && rmdir {own}.dir'; true"
        );
        let done = site.sh(&[], &script).ok();
        let kept = fs::read_to_string(format!("{own}.file")).unwrap_or_default();
        let _ = (fs::remove_file(format!("{own}.file")), fs::remove_dir(format!("{own}.dir")));
        assert_eq!((&*done, kept == "host"), (expected, expected.is_empty()));
    }
}

#[test]
fn a_deny_rule_keeps_a_run_from_making_entries_in_tmp() {
    let site = landlock();
    let own = in_tmp(&site);
    let script = format!("touch $TMPDIR/x; for end in a b; do mkdir {own}.$end && printf $end; done; true");
    for (denied, made) in
        [("/opt/other", "ab"), (&format!("{own}.a/x"), "b"), ("/tmp/pf*.b", "a"), ("/tmp", "")]
    {
        assert_eq!(site.sh(&[&site.policy(format!("files.deny = ['{denied}']"))], &script).ok(), made);
    }
}

#[test]
fn an_entry_that_the_host_has_replaced_is_no_longer_the_runs() {
    let site = landlock();
    let path = in_tmp(&site);
    let script = format!("echo run > {path}; echo made; read go; cat {path} || rm -f {path} || echo refused");
    let mut run = site.shell(&[], &script).stdin(Stdio::piped()).begin();
    run.until_out("made");
    fs::remove_file(&path).unwrap();
    fs::write(&path, "host").unwrap();
    writeln!(run.stdin()).unwrap();
    assert_eq!(run.finish().ok(), "made\nrefused\n");
    assert_eq!(fs::read_to_string(&path).unwrap(), "host");
    fs::remove_file(path).unwrap();
}

const LIBC: &str =
    "import ctypes as c, os, sys\nlibc = c.CDLL(None, use_errno=True)\nlibc.shmat.restype = c.c_long\n";

/// Whether the host has this shared memory, semaphore set and message queue.
fn exist(ids: &str) -> Vec<bool> {
    let has = |(kind, id): (&str, &str)| {
        let table = fs::read_to_string(format!("/proc/sysvipc/{kind}")).unwrap();
        table.lines().any(|line| line.split_whitespace().nth(1) == Some(id))
    };
    ["shm", "sem", "msg"].into_iter().zip(ids.split_whitespace()).map(has).collect()
}

#[test]
fn a_run_has_its_own_ipc_objects_and_they_go_with_it_even_if_its_keeper_is_killed() {
    let script = format!(
        "{LIBC}ids = libc.shmget(7, 99, 0o1600), libc.semget(7, 1, 0o1600), libc.msgget(7, 0o1600)\n\
         queue = libc.mq_open(b'/q', os.O_RDWR | os.O_CREAT, 0o600, None)\n\
         assert libc.shmget(7, 99, 0o3600) == libc.shmget(8, 99, 0) == -1\n\
         if os.fork() == 0:\n    \
             c.memmove(libc.shmat(libc.shmget(7, 0, 0), None, 0), b'shared', 6)\n    \
             libc.semop(libc.semget(7, 0, 0), (c.c_short * 3)(0, 5, 0), 1)\n    \
             libc.msgsnd(libc.msgget(7, 0), (c.c_long * 2)(1, 42), 8, 0)\n    \
             libc.mq_send(libc.mq_open(b'/q', os.O_WRONLY), b'abc', 3, 0); os._exit(0)\n\
         os.wait(); buffer = (c.c_long * 2048)()\n\
         assert c.string_at(libc.shmat(ids[0], None, 0)) == b'shared' and libc.semctl(ids[1], 0, 12) == 5\n\
         assert libc.msgrcv(ids[2], buffer, 8, 0, 0) == 8 and libc.mq_receive(queue, buffer, 16384, None) == 3\n\
         open(sys.argv[1], 'w'); print(*ids, flush=True); sys.stdin.read()"
    );
    let site = landlock();
    let start = || site.pinfold(&["run", "--", PYTHON, "-c", &script, &in_tmp(&site)]);
    assert_eq!(exist(&start().done().ok()), [false; 3]);

    let run = start().stdin(Stdio::piped()).begin();
    run.until_out("\n");
    assert_eq!(exist(&run.out()), [true; 3]);
    let [init, keeper] = ["pinfold-init", "pinfold-keeper"].map(|name| ancestor(&site.last(), name));
    kill(init, Signal::SIGSTOP);
    kill(keeper, Signal::SIGKILL);
    site.cli(&["wait", "last"]).fails(125, "keeper died");
    assert_eq!((exist(&run.out()), left_in_tmp(&site)), (vec![false; 3], vec![]));
}

#[test]
fn the_hosts_ipc_objects_are_out_of_reach() {
    let key = 0x7000_0000 + std::process::id();
    let make = format!(
        "{LIBC}print(libc.shmget({key}, 99, 0o3600), libc.semget({key}, 1, 0o3600), libc.msgget({key}, 0o3600), sep=',')\n\
         libc.mq_open(b'/{key}', os.O_RDWR | os.O_CREAT, 0o600, None)"
    );
    let (confined, free) = (landlock(), Site::unconfined());
    let ids = free.python(&[], &make).ok();
    let script = format!(
        "{LIBC}shm, sem, msg = {ids}buffer = (c.c_long * 99)(1)\n\
         print(sum(result != -1 for result in [libc.shmget({key}, 0, 0), libc.semget({key}, 0, 0), libc.msgget({key}, 0), \
         libc.shmat(shm, None, 0), libc.semop(sem, (c.c_short * 3)(0, 1, 0), 1), libc.msgsnd(msg, buffer, 1, 0), \
         libc.shmctl(shm & 0x7fff, 13, buffer), libc.mq_open(b'/{key}', 0), libc.mq_unlink(b'/{key}'), \
         libc.shmctl(shm, 0, None), libc.semctl(sem, 0, 0), libc.msgctl(msg, 0, None)]))"
    );
    assert_eq!([confined, free].map(|site| site.python(&[], &script).out), ["0\n", "12\n"]);
}

#[test]
fn a_hidden_parent_of_the_workspace_opens_for_bun_and_shows_only_the_way() {
    let script = "import os\nfor path in ['/', os.path.dirname(os.getcwd())]:\n    \
                  names = os.listdir(os.open(path, os.O_DIRECTORY))\n\
                  print('ws' in names, 'outside' in names)";
    assert_eq!(landlock().python(&[], script).ok(), "True False\n");
    assert_eq!(Site::unconfined().python(&[], script).ok(), "True True\n");
}

#[test]
fn why_names_what_landlock_cannot_do_and_the_way_to_bwrap() {
    let site = landlock();
    for (script, gap) in [
        ("bwrap --dev-bind / / true", "a sandbox of its own"),
        ("unshare --user true", "a namespace"),
        ("mkdir m; mount -t tmpfs none m", "mount anything"),
        ("prlimit --pid $$ --nofile=99", "limits"),
        ("mkdir /tmp/tmux-$PINFOLD_RUN_ID", "shares /tmp"),
        ("touch f; tar -cf a.tar f; tar -C /tmp -xf a.tar", "`cd /tmp` works"),
        ("ss -ltn | grep -q no-such-server", "shows as 127.0.0.1"),
    ] {
        assert_ne!(site.sh(&[], script).code, 0);
        let why = site.cli(&["why", "last", "--json"]).json();
        assert_has(why["summary"].to_string(), gap);
        assert_has(why["remedy"].to_string(), "AppArmor profile that `pinfold doctor` prints");
    }
}

#[test]
fn why_names_a_program_that_is_not_dumpable() {
    let site = landlock();
    // Root's keeper can read any program's memory.
    assert_eq!(site.sh(&[], "ssh-agent true").code == 0, is_root());
    assert_eq!(site.cli(&["why", "last"]).ok().contains("\"ssh-agent\" is not dumpable"), !is_root());
}
