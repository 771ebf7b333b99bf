//! Ctrl-C, SIGTERM and a lost terminal. A run that only reads ends at once; a write is first finished or dropped.

use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::libc;
use nix::sys::signal::{SigSet, Signal};

use crate::scratch;

struct State {
    is_deferred: bool,
    is_pending: bool,
}

static STATE: Mutex<State> = Mutex::new(State { is_deferred: false, is_pending: false });

/// Turns those signals into a message and exit status 2, with no scratch directory left. Call it before any thread starts.
pub fn watch() {
    // A limit on file sizes then makes a write fail, instead of killing the process.
    let _ = SigSet::from(Signal::SIGXFSZ).thread_block();
    let signals: SigSet =
        [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().filter(|signal| !is_ignored(*signal)).collect();
    let wait = move || {
        while signals.wait().is_ok() {
            let mut state = state();
            if !state.is_deferred {
                let _no_new_ones = scratch::remove_all();
                say("interrupted; no data directory was changed");
                std::process::exit(2);
            }
            state.is_pending = true;
            say("interrupted; finishing or cancelling the write first");
        }
    };
    if signals.thread_block().is_ok() && std::thread::Builder::new().spawn(wait).is_err() {
        let _ = signals.thread_unblock();
    }
}

/// From here to the end of the run, an interrupt only sets [`is_pending`].
pub fn defer() {
    state().is_deferred = true;
}

pub fn is_pending() -> bool {
    state().is_pending
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn say(message: &str) {
    let _ = writeln!(std::io::stderr(), "etcdfsck: {message}");
}

/// As under `nohup`. Waiting for such a signal would undo the caller's choice.
#[expect(unsafe_code)]
fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in `action`, for which all zeros are a valid value too.
    unsafe {
        libc::sigaction(signal as libc::c_int, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
