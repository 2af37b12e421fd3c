//! What a run can ask of the kernel, and see of the host's processes.

use crate::support::*;

/// Makes each call with arguments that do nothing, and returns its errno. Unfiltered, none of them is `blocked`.
fn errnos(site: &Site, flags: &[&str], calls: &[(i64, &str)]) -> Vec<i32> {
    let calls: Vec<_> = calls.iter().map(|(number, arguments)| format!("({number}, {arguments},)")).collect();
    let script = format!(
        "import ctypes as c\nlibc = c.CDLL(None, use_errno=True)\nfor call in [{}]:\n    \
         print(c.get_errno() if libc.syscall(*map(c.c_long, call + (0,) * 5)) < 0 else 0)",
        calls.join(", ")
    );
    site.python(flags, &script).ok().lines().map(|errno| errno.parse().unwrap()).collect()
}

#[test]
fn calls_that_lead_out_of_the_sandbox_are_refused() {
    let calls = [
        (libc::SYS_ioctl, "0, 0x5412"),
        (libc::SYS_ioctl, "0, 0x100005412"),
        (libc::SYS_ioctl, "0, 0x541c"),
        (libc::SYS_keyctl, "9999"),
        (libc::SYS_add_key, "0"),
        (libc::SYS_request_key, "0"),
        (libc::SYS_socket, "40, 9"),
        (libc::SYS_unshare, "0x10000001"),
        (libc::SYS_clone, "0x10000200"),
    ];
    let [confined, free] = Site::with_and_without();
    assert_eq!(errnos(&confined, &[], &calls), calls.map(|_| libc::EPERM));
    assert!(!errnos(&free, &[], &calls).contains(&libc::EPERM));

    // Without a capability these fail anyway, or the kernel may lack them. The filter answers before it does.
    let privileged = [
        libc::SYS_bpf,
        libc::SYS_init_module,
        libc::SYS_finit_module,
        libc::SYS_kexec_load,
        libc::SYS_perf_event_open,
    ];
    assert_eq!(errnos(&confined, &[], &privileged.map(|call| (call, "-1"))), privileged.map(|_| libc::EPERM));
    let hidden =
        [(libc::SYS_io_uring_setup, "0"), (libc::SYS_clone3, "0"), (libc::SYS_getpid | 0x4000_0000, "0")];
    assert_eq!(errnos(&confined, &[], &hidden), [libc::ENOSYS; 3]);
    assert_eq!(errnos(&free, &[], &hidden[1..2]), [libc::EINVAL]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_call_from_another_architecture_is_fatal() {
    // mov eax, 20 (getpid); int 0x80; ret
    let script = "import ctypes as c, mmap\nm = mmap.mmap(-1, 99, prot=7)\nm.write(bytes.fromhex('b814000000cd80c3'))\n\
                  print(c.CFUNCTYPE(c.c_int)(c.addressof(c.c_char.from_buffer(m)))() > 0)";
    let [confined, free] = Site::with_and_without();
    let unfiltered = free.python(&[], script);
    if unfiltered.code == 128 + libc::SIGSEGV {
        // A kernel without 32-bit calls has nothing to filter, and must treat a confined run no better.
        return assert_eq!(confined.python(&[], script).code, unfiltered.code);
    }
    assert_eq!((unfiltered.ok(), confined.python(&[], script).code), ("True\n".into(), 128 + libc::SIGSYS));
}

#[test]
fn under_landlock_a_run_may_add_filters_but_not_answer_for_its_keeper() {
    // SECCOMP_SET_MODE_FILTER with no program, without and with SECCOMP_FILTER_FLAG_NEW_LISTENER.
    let calls = [(libc::SYS_seccomp, "1, 0"), (libc::SYS_seccomp, "1, 8")];
    for site in Site::each_sandbox() {
        let listener = if site.is_landlock() { libc::EPERM } else { libc::EFAULT };
        assert_eq!(errnos(&site, &[], &calls), [libc::EFAULT, listener]);
    }
}

#[test]
fn user_namespaces_need_nested() {
    let site = Site::new();
    assert_has(site.sh(&[], "unshare --user true").err, "Operation not permitted");
    site.sh(&[&site.policy("sandbox.nested = true")], "unshare --user true").ok();
}

#[test]
fn a_run_has_no_capability_and_no_way_to_gain_one() {
    let status = Site::new()
        .sh(&[], "grep -E '^(Cap...|NoNewPrivs):' /proc/self/status | cut -f2 | tr '\\n' ' '")
        .ok();
    assert_eq!(status, format!("{}1 ", "0000000000000000 ".repeat(5)));
}

#[test]
fn a_run_sees_no_process_but_its_own_and_cannot_touch_its_init() {
    let [confined, free] = Site::with_and_without();
    let signal =
        |site: &Site| site.sh(&[], &format!("test -d /proc/{0} && kill -0 {0}", std::process::id())).code;
    assert_eq!((signal(&confined), signal(&free)), (1, 0));
    let script = "kill -KILL 1; kill -STOP 1; kill -TERM 1; readlink /proc/1/fd/0 /proc/1/exe; cat /proc/1/environ; ls /proc/$$/fd";
    assert_eq!(confined.sh(&[], script).ok(), "0\n1\n2\n");
}

#[test]
fn a_run_cannot_change_pinfolds_binary_through_proc() {
    // As the command, /proc/self/exe is pinfold itself. It waits there on a policy file that is a pipe.
    let site = Site::served(&[]);
    site.command("mkfifo").arg("wait.toml").done().ok();
    let command = ["/proc/self/exe", "run", "--policy", "wait.toml", "--", "true"];
    let id = site.start_with("", serde_json::json!({"command": command}));
    until("it starts", || site.show(&id)["state"] == "running");
    let exe = format!("/proc/{}/exe", site.show(&id)["pid"]);
    let flags = nix::sys::statvfs::statvfs(exe.as_str()).unwrap().flags();
    let owner = std::os::unix::fs::MetadataExt::uid(&std::fs::metadata(exe).unwrap());
    assert!(
        flags.contains(nix::sys::statvfs::FsFlags::ST_RDONLY) || owner != nix::unistd::geteuid().as_raw()
    );
}
