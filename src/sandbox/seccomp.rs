//! The system calls that no confined run may make. They lead out of the sandbox, or into parts of the kernel
//! that namespaces do not divide.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// libc lacks this one for some aarch64 targets.
const KEXEC_FILE_LOAD: i64 = if cfg!(target_arch = "x86_64") { 320 } else { 294 };

const FORBIDDEN: [i64; 13] = [
    // The keyrings hold the user's secrets, and are shared with the host.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // Code in the kernel.
    libc::SYS_bpf,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_kexec_load,
    KEXEC_FILE_LOAD,
    // A view of the host, or a common step in attacks on the kernel.
    libc::SYS_open_by_handle_at,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

/// Its operations bypass this filter. Programs fall back when the kernel seems to lack it.
const IO_URING: [i64; 3] = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

/// Filters this process and all that it starts. A call from another architecture kills its process.
pub fn apply(nested: bool) -> Result<(), seccompiler::Error> {
    for program in programs(nested)? {
        seccompiler::apply_filter(&program)?;
    }
    Ok(())
}

fn programs(nested: bool) -> Result<[BpfProgram; 2], BackendError> {
    let when = |argument, test, value| when(&[(argument, test, value)]);
    let mut refused: BTreeMap<_, _> = FORBIDDEN.map(|call| (call, Vec::new())).into();
    let mut missing: BTreeMap<_, _> = IO_URING.map(|call| (call, Vec::new())).into();
    // Both type into a terminal.
    refused.insert(
        libc::SYS_ioctl,
        vec![when(1, SeccompCmpOp::Eq, libc::TIOCSTI)?, when(1, SeccompCmpOp::Eq, libc::TIOCLINUX)?],
    );
    // It reaches the hypervisor from any network namespace.
    refused.insert(libc::SYS_socket, vec![when(0, SeccompCmpOp::Eq, libc::AF_VSOCK as u64)?]);
    if !nested {
        let flag = libc::CLONE_NEWUSER as u64;
        for call in [libc::SYS_unshare, libc::SYS_clone] {
            refused.insert(call, vec![when(0, SeccompCmpOp::MaskedEq(flag), flag)?]);
        }
        // Its flags are in memory, where a filter cannot look. The C library falls back to clone.
        missing.insert(libc::SYS_clone3, Vec::new());
    }
    Ok([failing(refused, libc::EPERM)?, [refuse_x32(), failing(missing, libc::ENOSYS)?].concat()])
}

/// System calls, each with the rules of which any makes it match. With none, it always does.
pub type Calls = BTreeMap<i64, Vec<SeccompRule>>;

/// A rule that holds when every argument passes its test. The kernel reads only the low 32 bits of the
/// arguments that are tested here, so the high ones must not decide.
pub fn when(tests: &[(u8, SeccompCmpOp, u64)]) -> Result<SeccompRule, BackendError> {
    let condition = |(argument, test, value): &(u8, SeccompCmpOp, u64)| {
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, test.clone(), *value)
    };
    SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?)
}

pub fn failing(calls: Calls, errno: i32) -> Result<BpfProgram, BackendError> {
    compile(calls, SeccompAction::Errno(errno as u32))
}

/// A filter that has each of `calls` wait for a listener's answer.
pub fn notifying(calls: Calls) -> Result<BpfProgram, BackendError> {
    // seccompiler has no action for a notification, so a tracing one stands in and is then replaced.
    let stand_in = SeccompAction::Trace(0);
    let mut program = compile(calls, stand_in.clone())?;
    for step in &mut program {
        if step.code == libc::BPF_RET as u16 && step.k == u32::from(stand_in.clone()) {
            step.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(program)
}

fn compile(calls: Calls, action: SeccompAction) -> Result<BpfProgram, BackendError> {
    SeccompFilter::new(calls, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?.try_into()
}

/// x32 calls pass as x86-64 under other numbers, which would miss every rule. seccompiler cannot match a range
/// of numbers, hence these three instructions: load the number; if it is x32's, fail; else carry on.
fn refuse_x32() -> BpfProgram {
    const X32_SYSCALL_BIT: u32 = 0x4000_0000;
    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_SYSCALL_BIT),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ]
}
