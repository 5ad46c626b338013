use tenon_model::{Cannot, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ctrl-C, SIGTERM and SIGHUP, which from now on no longer kill the process.
pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under `nohup`.
    hangup: Option<Signal>,
}

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).cannot("catch", "signals");
        // Once this is caught, a write past `ulimit -f` fails like any other, and the job cleans up.
        drop(catch(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Interrupts {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
            hangup: (!is_ignored(libc::SIGHUP)).then(|| catch(SignalKind::hangup())).transpose()?,
        })
    }

    pub async fn next(&mut self) {
        let hangup = async { self.hangup.as_mut()?.recv().await };
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            Some(()) = hangup => {}
        }
    }
}

#[allow(unsafe_code)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only writes the current one into it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
