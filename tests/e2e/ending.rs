//! How runs end, and that nothing outlives one.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn the_exit_status_is_exact() {
    for site in Site::each_backend() {
        let cases = [
            ("exit 0", 0, "succeeded/exited", json!([0, null])),
            ("exit 143", 143, "failed/exited", json!([143, null])),
            ("kill -TERM $$", 143, "failed/signaled", json!([null, "SIGTERM"])),
            ("kill -KILL 0", 137, "failed/signaled", json!([null, "SIGKILL"])),
            ("kill -40 $$", 168, "failed/signaled", json!([null, "SIG40"])),
        ];
        for (script, code, ended, status) in cases {
            let (done, run) = (site.sh(&[], script), site.last());
            assert_eq!(
                (done.code, &*done.err, &*outcome(&run), json!([run["exitCode"], run["signal"]])),
                (code, "", ended, status)
            );
        }
    }
}

#[test]
fn a_command_that_cannot_start_gives_a_shells_exit_code() {
    for site in Site::each_backend() {
        site.write("ws/data", "");
        site.script("ws/orphan", "#!/absent/interpreter\n");
        for (program, code, why) in [
            ("absent", 127, "command not found"),
            ("./orphan", 127, "interpreter"),
            ("./data", 126, "it is not an executable file"),
        ] {
            site.cli(&["run", "--", program]).fails(code, why);
            assert_eq!(outcome(&site.last()), "failed/spawn_error");
        }
        site.cli(&["run", "-d", "--", "absent"]).fails(127, "command not found");
    }
}

#[test]
fn a_run_ends_with_its_main_process_and_takes_the_rest_along() {
    for site in Site::each_backend() {
        let sleeper = Sleeper::new();
        let id = site.start_with(
            &format!("setsid {sleeper} & ({sleeper} &); (trap '' TERM; exec {sleeper}) & cat; echo done"),
            json!({"openStdin": true}),
        );
        until("they all run", || sleeper.count() == 3);
        site.post(&format!("/api/runs/{id}/stdin?close=true"), "").json(200);
        assert_eq!((outcome(&site.wait(&id)), sleeper.count()), ("succeeded/exited".into(), 0));
        assert_eq!(output_of(&site.events(&id)), b"done\n");
    }
}

#[test]
fn a_process_that_keeps_forking_does_not_get_away() {
    for site in Site::each_backend() {
        let sleeper = Sleeper::new();
        site.sh(&[], &format!("(for i in $(seq 200); do setsid {sleeper} & done) & sleep 0.05")).ok();
        assert_eq!(sleeper.count(), 0);
    }
}

#[test]
fn closing_its_output_does_not_end_a_run() {
    let site = Site::new();
    assert_eq!(site.sh(&[], "exec >&- 2>&- <&-; sleep 0.3; touch finished; exit 4").code, 4);
    assert!(site.read("finished").is_some());
}

#[test]
fn output_that_is_held_open_from_outside_does_not_hold_the_run() {
    let site = Site::served(&[]);
    let id = site.start_with("echo up; cat", json!({"openStdin": true}));
    let _held =
        std::fs::File::options().write(true).open(format!("/proc/{}/fd/1", site.up(&id)["pid"])).unwrap();
    site.post(&format!("/api/runs/{id}/stdin?close=true"), "").json(200);
    assert_eq!(outcome(&site.wait(&id)), "succeeded/exited");
}

#[test]
fn a_stop_is_graceful_and_never_a_success() {
    for site in Site::each_backend() {
        let id = site.start("trap 'echo saved > state; exit 0' TERM; echo up; while :; do sleep 0.1; done");
        // Even for an agent that has been paused.
        kill(site.up(&id)["pid"].as_i64().unwrap(), Signal::SIGSTOP);
        let run = site.post(&format!("/api/runs/{id}/stop"), "").json(200);
        assert_eq!(
            (&*outcome(&run), &run["exitCode"], &run["stoppedBy"]),
            ("stopped/stopped_by_user", &json!(0), &run["caller"])
        );
        assert_eq!((site.read("state").unwrap(), site.cli(&["wait", &id]).code), ("saved\n".into(), 143));
        site.post(&format!("/api/runs/{id}/stop"), "").error(409, "run_ended");
    }
}

#[test]
fn an_agent_that_ignores_sigterm_is_killed_after_its_grace() {
    for site in Site::each_backend() {
        let sleeper = Sleeper::new();
        let id = site.start_with(
            &format!("trap '' TERM; setsid {sleeper} & echo up; {sleeper}"),
            json!({"policy": {"limits": {"grace": "200ms"}}}),
        );
        site.up(&id);
        let run = site.cli(&["stop", &id, "--json"]).json();
        assert_eq!(
            (&*outcome(&run), &run["signal"], sleeper.count()),
            ("stopped/stopped_by_user", &json!("SIGKILL"), 0)
        );
    }
}

#[test]
fn silence_brings_a_warning_and_then_the_end_and_no_second_try() {
    let site = Site::new();
    let done = site.sh(&["--quiet-timeout", "1s"], "echo x >> tries; echo asked; sleep 300");
    assert_eq!(done.out, "asked\n");
    done.fails(124, "no output for 1s, which is the run's quiet limit");
    let run = site.last();
    let kinds: Vec<_> =
        site.events(run["id"].as_str().unwrap()).iter().map(|event| event["type"].clone()).collect();
    assert_eq!(
        (&*outcome(&run), &kinds[kinds.len() - 3..]),
        ("timed_out/quiet_timeout", &[json!("warning"), json!("snapshot"), json!("ended")][..])
    );
    assert!(run["durationMs"].as_u64() >= Some(1000) && site.read("tries").unwrap() == "x\n");
}

#[test]
fn status_lines_hold_off_the_quiet_limit_but_not_the_wall() {
    let site = Site::new();
    site.sh(&["--quiet-timeout", "2s", "--timeout", "3s"], "while :; do echo retrying >&2; sleep 0.05; done")
        .fails(124, "wall limit of 3s");
    assert_eq!(outcome(&site.last()), "timed_out/wall_timeout");
}

#[test]
fn traffic_moves_a_silent_run_to_the_busy_limit_unless_its_quiet_limit_is_exact() {
    let (site, origin) = (Site::new(), Origin::new());
    let download = format!("curl -s -o /dev/null http://ok.test:{}/drip", origin.port);
    let both = site.allowing_ok("[limits]\nquiet = '2s'\nbusy = '3s'");
    site.sh(&[&both], &download).fails(124, "busy limit");
    site.sh(&[&site.allowing_ok(""), "--quiet-timeout", "1s"], &download).fails(124, "quiet limit");
    // Knocking on a closed door is not work.
    site.sh(&[&both], "while :; do curl -s -o /dev/null http://no.test/; sleep 0.1; done")
        .fails(124, "quiet limit");
}

#[test]
fn a_run_is_reported_lost_only_once_its_tree_is_gone() {
    for site in Site::each_backend() {
        let sleeper = Sleeper::new();
        let id = site.start(&format!("touch work; setsid {sleeper} & echo up; {sleeper}"));
        until("both run", || sleeper.count() == 2);
        let run = site.up(&id);
        // A frozen init cannot clean up after its keeper, so the daemon has to.
        let [init, keeper] = ["pinfold-init", "pinfold-keeper"].map(|name| ancestor(&run, name));
        kill(init, Signal::SIGSTOP);
        kill(keeper, Signal::SIGKILL);
        assert_eq!(
            (&*outcome(&site.wait(&id)), sleeper.count(), is_alive(init)),
            ("lost/keeper_lost", 0, false)
        );
        assert!(site.read("work").is_some() && site.events(&id).last().unwrap()["type"] == "ended");
        site.cli(&["wait", &id]).fails(125, "keeper died");
        assert!(!std::fs::exists(format!("/tmp/pinfold-{id}")).unwrap());
    }
}

#[test]
fn a_run_dies_with_its_keeper_even_with_no_daemon_to_see_to_it() {
    for site in Site::each_backend() {
        let sleeper = Sleeper::new();
        let id = site.start(&format!("setsid {sleeper} & echo up; {sleeper}"));
        until("both run", || sleeper.count() == 2);
        let keeper = ancestor(&site.up(&id), "pinfold-keeper");
        site.crash();
        kill(keeper, Signal::SIGKILL);
        until("they are gone", || sleeper.count() == 0);
        until("its temporary directory is too", || !std::fs::exists(format!("/tmp/pinfold-{id}")).unwrap());
    }
}

#[test]
fn an_agent_that_kills_its_init_is_ended_with_all_that_it_started() {
    let (site, sleeper) = (Site::unconfined(), Sleeper::new());
    assert_eq!(site.sh(&[], &format!("setsid {sleeper} & kill -KILL $PPID; {sleeper}")).code, 137);
    assert_eq!(sleeper.count(), 0);
}

#[test]
fn a_run_outlives_every_thread_that_had_a_part_in_starting_it() {
    let site = Site::served(&[]);
    let id = site.start("curl -s http://no.test/; sleep 300");
    let run = site.up(&id);
    let threads = |pid: i64| std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().count();
    let keeper = ancestor(&run, "pinfold-keeper");
    until("the idle threads have gone", || threads(keeper) == 1 && threads(site.daemon_pid()) <= 4);
    assert!(site.show(&id)["state"] == "running" && is_alive(run["pid"].as_i64().unwrap()));
}

#[test]
fn a_foreground_run_ends_with_its_client() {
    let (site, sleeper) = (Site::served(&[]), Sleeper::new());
    let client = site.shell(&[], &format!("echo up; {sleeper}")).begin();
    client.until_out("up");
    drop(client);
    assert_eq!((&*outcome(&site.wait("last")), sleeper.count()), ("stopped/client_gone", 0));
}

#[test]
fn ctrl_z_pauses_the_command_with_its_client() {
    let site = Site::served(&[]);
    let mut command = site.shell(&[], "echo up; exec sleep 300");
    // As a shell's job, since the kernel does not stop a group that has no parent outside it.
    let client = std::os::unix::process::CommandExt::process_group(&mut command, 0).begin();
    client.until_out("up");
    let pids = [client.pid(), site.last()["pid"].as_i64().unwrap()];
    let is_paused =
        |pid| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("T (stopped)");
    for _ in 0..2 {
        kill(client.pid(), Signal::SIGTSTP);
        until("both are paused", || pids.map(is_paused) == [true; 2]);
        kill(client.pid(), Signal::SIGCONT);
        until("both go on", || pids.map(is_paused) == [false; 2]);
    }
}

#[test]
fn the_temporary_directory_goes_even_if_the_run_has_closed_parts_of_it() {
    let site = Site::served(&["--backend", "landlock"]);
    site.write("ws/kept/file", "");
    let script =
        "chmod 500 kept; cd $TMPDIR; mkdir -p a/b/c; ln -s $OLDPWD/kept a; chmod 0 a/b; chmod 500 a .; pwd";
    let directory = site.sh(&[], script).ok();
    until("it is gone", || !std::fs::exists(directory.trim()).unwrap());
    assert_eq!(site.sh(&[], "stat -c %a kept; chmod 700 kept; ls kept").ok(), "500\nfile\n");
}

#[test]
fn ctrl_c_reaches_the_command() {
    let site = Site::new();
    for (script, code) in
        [("trap 'exit 7' INT; echo up; while :; do sleep 0.1; done", 7), ("echo up; exec sleep 300", 130)]
    {
        let client = site.interruptible(script);
        client.until_out("up");
        kill(client.pid(), Signal::SIGINT);
        let done = client.finish();
        assert_eq!((done.code, &*done.err), (code, ""));
    }
}
