//! Refuses the system calls that reach beyond the process, with seccomp.

use std::collections::BTreeMap;

use anyhow::Result;
use libc::c_long;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule, sock_filter,
};

const NETWORK: &[c_long] = &[libc::SYS_socket, libc::SYS_connect, libc::SYS_bind];

const OTHER_PROCESSES: &[c_long] = &[
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_pidfd_getfd,
    libc::SYS_shmat,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
];

/// io_uring does its work without passing this filter, and keyrings hold secrets.
const KERNEL_SERVICES: &[c_long] = &[
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
];

/// Changes to a file that Landlock, or its early versions, do not govern.
const FILE_CHANGES: &[c_long] = &[
    libc::SYS_truncate,
    libc::SYS_fchownat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
];

/// What only a process that runs programs needs. A linker sets its output's mode.
const SPAWNING: &[c_long] = &[
    libc::SYS_execve,
    libc::SYS_execveat,
    libc::SYS_socketpair,
    libc::SYS_tkill,
    libc::SYS_pidfd_send_signal,
    libc::SYS_fchmodat,
    FCHMODAT2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_fork,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_vfork,
];

/// Their first argument is the process to signal.
const SIGNALS: &[c_long] =
    &[libc::SYS_kill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];

/// The same on every architecture, though libc does not name it on all.
const FCHMODAT2: c_long = 452;

/// The bits of a socket's type that are not flags.
const SOCKET_TYPE: u64 = 0xf;

type Refused = BTreeMap<c_long, Vec<SeccompRule>>;

pub(super) fn restrict(spawn: bool) -> Result<()> {
    let always = [NETWORK, OTHER_PROCESSES, KERNEL_SERVICES, FILE_CHANGES].concat();
    // A call with no rules is always refused, and one with rules when any of them holds.
    let mut refused: Refused = always.into_iter().map(|call| (call, vec![])).collect();
    refused.insert(libc::SYS_ioctl, vec![argument(1, Eq, libc::TIOCSTI as _)?]);
    refused.insert(libc::SYS_prlimit64, vec![argument(0, Ne, 0)?]);
    if spawn {
        // Rust's `Command` learns of a failed exec through a connected pair, which reaches no one else.
        // A datagram pair could still send to any address.
        let kinds = [libc::SOCK_STREAM, libc::SOCK_DGRAM, libc::SOCK_RAW];
        let rules = kinds.into_iter().map(|kind| argument(1, MaskedEq(SOCKET_TYPE), kind as u64));
        refused.insert(libc::SYS_socketpair, rules.collect::<Result<_>>()?);
    } else {
        refused.extend(spawning()?);
        for &call in SIGNALS {
            refused.insert(call, vec![argument(0, Ne, std::process::id().into())?]);
        }
    }
    seccompiler::apply_filter(&refusing(refused)?)?;
    Ok(seccompiler::apply_filter(&unfilterable_calls())?)
}

/// As the kernel takes it. It is for another process, whose id is not known, so it allows no signal at all.
pub(super) fn against_spawning() -> Result<Vec<u8>> {
    let mut refused = spawning()?;
    refused.extend(SIGNALS.iter().map(|&call| (call, vec![])));
    let bytes = |step: sock_filter| {
        [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat()
    };
    Ok(refusing(refused)?.into_iter().flat_map(bytes).collect())
}

fn spawning() -> Result<Refused> {
    let mut refused: Refused = SPAWNING.iter().map(|&call| (call, vec![])).collect();
    refused.insert(libc::SYS_clone, vec![argument(0, MaskedEq(libc::CLONE_THREAD as u64), 0)?]);
    Ok(refused)
}

fn refusing(refused: Refused) -> Result<BpfProgram> {
    let denial = SeccompAction::Errno(libc::EPERM as u32);
    let filter =
        SeccompFilter::new(refused, SeccompAction::Allow, denial, std::env::consts::ARCH.try_into()?)?;
    Ok(BpfProgram::try_from(filter)?)
}

fn argument(index: u8, test: SeccompCmpOp, value: u64) -> Result<SeccompRule> {
    Ok(SeccompRule::new(vec![SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value)?])?)
}

/// Answers ENOSYS to `clone3`, whose flags a filter cannot see, so that libc falls back on `clone`;
/// and to the x32 calls, which are the same calls under other numbers.
fn unfilterable_calls() -> [sock_filter; 5] {
    const FIRST_X32_CALL: u32 = 0x4000_0000;
    let step = |code: u32, skip_if_true, k| sock_filter { code: code as u16, jt: skip_if_true, jf: 0, k };
    [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE, 2, FIRST_X32_CALL),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_clone3 as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ]
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::thread;

    #[test]
    fn the_filter_for_another_process_leaves_it_threads_but_no_programs() {
        let code = super::against_spawning().unwrap();
        let confined = thread::spawn(move || {
            super::restrict(true).unwrap();
            assert!(Command::new("true").status().is_ok());
            let program = libc::sock_fprog { len: code.len() as u16 / 8, filter: code.as_ptr() as _ };
            // SAFETY: the program outlives the call, and binds only this thread.
            assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) }, 0);
            (Command::new("true").status().is_ok(), thread::spawn(|| ()).join().is_ok())
        });
        assert_eq!(confined.join().unwrap(), (false, true));
    }
}
