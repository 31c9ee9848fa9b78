//! A filter that takes system calls away from one thread.
//!
//! A forbidden call is not made: it fails with `EPERM`, and its number is kept for [`violation`]. The
//! process lives on, so that the run can end in order and save its state.

use std::cell::Cell;
use std::ffi::{c_int, c_long, c_void};
use std::{io, mem, ptr};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::checked;

const ALLOWED: &[c_long] = &[
    // The wait. The clock is a system call only on boards whose vDSO cannot read it.
    libc::SYS_clock_nanosleep,
    libc::SYS_restart_syscall,
    libc::SYS_clock_gettime,
    // The guards: counting faults before and after the loop, and returning from a violation.
    libc::SYS_getrusage,
    libc::SYS_rt_sigreturn,
    // What the standard and C libraries do as a thread ends.
    libc::SYS_sigaltstack,
    libc::SYS_munmap,
    libc::SYS_madvise,
    libc::SYS_rt_sigprocmask,
    libc::SYS_futex,
    libc::SYS_exit,
];

thread_local! {
    // With a constant start and no destructor, this is safe to use in a signal handler.
    static VIOLATION: Cell<Option<c_int>> = const { Cell::new(None) };
}

/// The start of `siginfo_t` as the kernel fills it for SIGSYS.
#[repr(C)]
struct SigsysInfo {
    signal_errno_code: [c_int; 3],
    call_address: *mut c_void,
    syscall: c_int,
}

extern "C" fn on_sigsys(_: c_int, info: *const SigsysInfo, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes a handler installed with SA_SIGINFO these two, valid and unshared.
    let (info, registers) = unsafe { (&*info, &mut (*context).uc_mcontext) };
    VIOLATION.set(VIOLATION.get().or(Some(info.syscall)));
    #[cfg(target_arch = "x86_64")]
    let result = &mut registers.gregs[libc::REG_RAX as usize];
    #[cfg(target_arch = "aarch64")]
    let result = &mut registers.regs[0];
    *result = -libc::EPERM as _;
}

/// Puts the calling thread under the filter for the rest of its life, and takes over SIGSYS.
pub(crate) fn confine() -> io::Result<()> {
    let rules = ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    let arch = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let filter = SeccompFilter::new(rules, SeccompAction::Trap, SeccompAction::Allow, arch);
    let program = filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
    // SAFETY: zero is a valid `sigaction`, and the handler is async-signal-safe with the right signature.
    checked(unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_sigsys as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGSYS, &action, ptr::null_mut())
    })?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)?;
    // Freeing the program may have made the allocator try to trim its heap.
    drop(program);
    VIOLATION.set(None);
    Ok(())
}

/// The number of the first forbidden call that this thread has tried.
#[inline]
pub(crate) fn violation() -> Option<c_int> {
    VIOLATION.get()
}
