//! Signals a keeper's descendants, whatever groups and sessions they have moved to. It does not allocate.

use std::ffi::CStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;

use libc::{c_int, pid_t};

/// Anything deeper is reached once its ancestors are gone.
const DEPTH: usize = 32;

/// Says whether any child took the signal. None does on a system that does not list them, as Linux does.
pub(super) fn signal(signal: c_int) -> bool {
    let mut taken = false;
    for_each_listed(c"/proc/thread-self/children", &mut |child| {
        taken |= is_child(child) && signal_tree(child, signal, DEPTH);
    });
    taken
}

/// A `/proc` from outside a container has other numbers, which must not be signalled.
fn is_child(id: pid_t) -> bool {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: the pointer is to a temporary that outlives the call, which leaves the child as it is.
    unsafe { libc::waitid(libc::P_PID, id as libc::id_t, &mut std::mem::zeroed(), options) == 0 }
}

/// Children first, while their parent still lists them.
fn signal_tree(id: pid_t, signal: c_int, depth: usize) -> bool {
    let mut path = [0; 64];
    let _ = write!(&mut path[..], "/proc/{id}/task/{id}/children");
    if let Some(path) = CStr::from_bytes_until_nul(&path).ok().filter(|_| depth > 0) {
        for_each_listed(path, &mut |child| _ = signal_tree(child, signal, depth - 1));
    }
    // SAFETY: a signal touches no memory of ours.
    unsafe { libc::kill(id, signal) == 0 }
}

/// The file has a space after each id. Those that one read does not hold are left for the next call.
fn for_each_listed(path: &CStr, visit: &mut dyn FnMut(pid_t)) {
    let mut text = [0; 4096];
    // SAFETY: the path ends in a zero, and nothing else owns the new descriptor.
    let count = unsafe {
        match libc::open(path.as_ptr(), libc::O_RDONLY) {
            -1 => 0,
            descriptor => File::from_raw_fd(descriptor).read(&mut text).unwrap_or(0),
        }
    };
    let words = str::from_utf8(&text[..count]).unwrap_or_default().split_inclusive(' ');
    words.filter_map(|word| word.strip_suffix(' ')?.parse().ok()).filter(|id| *id > 0).for_each(visit);
}
