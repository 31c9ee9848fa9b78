//! A filter that takes system calls away from one thread.
//!
//! A forbidden call is not made: it fails with `EPERM`, and its number is kept for [`violation`]. The
//! process lives on, so that the run can end in order and save its state.
//!
//! A filter cannot be lifted, yet the thread must end. So the few calls that it cannot end without are allowed
//! only with a key in the upper half of their sixth argument, which none of them reads. The libraries make them
//! without the key, and after a [`Teardown`] the handler makes them again with it. Their other calls as a thread
//! ends may fail without harm.

use std::cell::Cell;
use std::ffi::{c_int, c_long, c_void};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::checked;

const ALLOWED: [c_long; 4] = [
    // The wait. The clock is a system call only on boards whose vDSO cannot read it.
    libc::SYS_clock_nanosleep,
    libc::SYS_restart_syscall,
    libc::SYS_clock_gettime,
    // Returning from a violation.
    libc::SYS_rt_sigreturn,
];
const AT_TEARDOWN: [c_long; 3] = [libc::SYS_futex, libc::SYS_munmap, libc::SYS_exit];

const KEY_BITS: u64 = 0xFFFF_FFFF << 32;
const TEARDOWN_KEY: u64 = 0x7E4D_03A1 << 32;
/// Lets `getrusage` count faults around the loop. It is another key, because it may linger in its register.
pub(super) const USAGE_KEY: u64 = 0x5A6E_91C7 << 32;
/// Lets a [`Bell`](super::bell::Bell) wait and ring between ticks, while a lock's `futex` stays forbidden.
pub(super) const BELL_KEY: u64 = 0x3B1D_C45F << 32;

/// The `si_code` of a SIGSYS that a filter raised. Only then does the signal describe a system call.
const SYS_SECCOMP: c_int = 1;

/// What the program did on SIGSYS before.
static EARLIER: OnceLock<libc::sigaction> = OnceLock::new();

thread_local! {
    // With a constant start and no destructor, these are safe to use in a signal handler.
    static VIOLATION: Cell<Option<c_int>> = const { Cell::new(None) };
    static CONFINED: Cell<bool> = const { Cell::new(false) };
    static ENDING: Cell<bool> = const { Cell::new(false) };
}

/// When dropped, lets the calling thread make the calls that end it.
pub(crate) struct Teardown;

impl Drop for Teardown {
    fn drop(&mut self) {
        ENDING.set(true);
    }
}

/// The start of `siginfo_t` as the kernel fills it for SIGSYS.
#[repr(C)]
struct SigsysInfo {
    signal_errno: [c_int; 2],
    code: c_int,
    call_address: *mut c_void,
    syscall: c_int,
}

type Handler = extern "C" fn(c_int, *const SigsysInfo, *mut libc::ucontext_t);

extern "C" fn on_sigsys(_: c_int, info: *const SigsysInfo, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes a handler installed with SA_SIGINFO these two, valid and unshared.
    let info = unsafe { &*info };
    if info.code != SYS_SECCOMP || !CONFINED.get() {
        return pass_on(info, context);
    }
    // SAFETY: as above.
    let registers = unsafe { &mut (*context).uc_mcontext };
    let call = c_long::from(info.syscall);
    let outcome = if ENDING.get() && AT_TEARDOWN.contains(&call) {
        call_with_key(call, registers)
    } else {
        VIOLATION.set(VIOLATION.get().or(Some(info.syscall)));
        (-libc::EPERM).into()
    };
    #[cfg(target_arch = "x86_64")]
    let result = &mut registers.gregs[libc::REG_RAX as usize];
    #[cfg(target_arch = "aarch64")]
    let result = &mut registers.regs[0];
    *result = outcome as _;
}

/// Does with a signal that `kill` or another filter raised what the program would have done.
fn pass_on(info: &SigsysInfo, context: *mut libc::ucontext_t) {
    let (handler, flags) =
        EARLIER.get().map_or((libc::SIG_DFL, 0), |action| (action.sa_sigaction, action.sa_flags));
    // SAFETY: these calls are async-signal-safe, and a handler has the signature that its flags say.
    unsafe {
        match handler {
            libc::SIG_IGN => {}
            // On the confined thread the call is forbidden while SIGSYS is blocked, which ends the process too.
            libc::SIG_DFL => _ = (libc::signal(libc::SIGSYS, libc::SIG_DFL), libc::raise(libc::SIGSYS)),
            _ if flags & libc::SA_SIGINFO == 0 => {
                mem::transmute::<usize, extern "C" fn(c_int)>(handler)(libc::SIGSYS)
            }
            _ => mem::transmute::<usize, Handler>(handler)(libc::SIGSYS, info, context),
        }
    }
}

/// Makes a trapped call again, and gives its result as the kernel does.
fn call_with_key(call: c_long, registers: &libc::mcontext_t) -> c_long {
    #[cfg(target_arch = "x86_64")]
    let [a, b, c, d, e, f] =
        [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX, libc::REG_R10, libc::REG_R8, libc::REG_R9]
            .map(|register| registers.gregs[register as usize] as u64);
    #[cfg(target_arch = "aarch64")]
    let [a, b, c, d, e, f, ..] = registers.regs;
    // SAFETY: it is the very call that this thread was making, and `errno` is this thread's.
    unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        let result = libc::syscall(call, a, b, c, d, e, f & !KEY_BITS | TEARDOWN_KEY);
        let error = ptr::replace(errno, before);
        if result == -1 { (-error).into() } else { result }
    }
}

fn keyed(call: c_long, keys: &[u64]) -> Result<(c_long, Vec<SeccompRule>), BackendError> {
    let has = |key| SeccompCondition::new(5, SeccompCmpArgLen::Qword, SeccompCmpOp::MaskedEq(KEY_BITS), key);
    Ok((call, keys.iter().map(|&key| SeccompRule::new(vec![has(key)?])).collect::<Result<_, _>>()?))
}

/// Puts the calling thread under the filter for the rest of its life, and takes over SIGSYS.
/// The thread cannot end before it has dropped a [`Teardown`].
pub(crate) fn confine() -> io::Result<()> {
    let rules = (ALLOWED.into_iter().map(|call| Ok((call, Vec::new()))))
        .chain(AT_TEARDOWN.map(|call| match call {
            libc::SYS_futex => keyed(call, &[TEARDOWN_KEY, BELL_KEY]),
            _ => keyed(call, &[TEARDOWN_KEY]),
        }))
        .chain([keyed(libc::SYS_getrusage, &[USAGE_KEY])]);
    let rules = rules.collect::<Result<_, _>>().map_err(io::Error::other)?;
    let arch = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let filter = SeccompFilter::new(rules, SeccompAction::Trap, SeccompAction::Allow, arch);
    let program = filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
    // SAFETY: zero is a valid `sigaction`, and the handler is async-signal-safe with the right signature.
    checked(unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        EARLIER.get_or_init(|| {
            let mut earlier = action;
            libc::sigaction(libc::SIGSYS, ptr::null(), &mut earlier);
            earlier
        });
        action.sa_sigaction = on_sigsys as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGSYS, &action, ptr::null_mut())
    })?;
    CONFINED.set(true);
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
