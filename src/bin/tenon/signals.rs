use tenon::Interrupts;
use tenon_model::{Cannot, Result};
use tokio::signal::unix::{SignalKind, signal};

/// From now on, Ctrl-C, SIGTERM and SIGHUP no longer kill the process. Under `nohup`, SIGHUP stays ignored.
pub fn catch_interrupts() -> Result<Interrupts> {
    let catch = |number| signal(SignalKind::from_raw(number)).cannot("catch", "signals");
    // Once this is caught, a write past `ulimit -f` fails like any other, and the job cleans up.
    drop(catch(libc::SIGXFSZ)?);
    let (sender, interrupts) = Interrupts::channel();
    for number in [libc::SIGINT, libc::SIGTERM].into_iter().chain((!is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP)) {
        let (mut signals, sender) = (catch(number)?, sender.clone());
        tokio::spawn(async move { while signals.recv().await.is_some() && sender.send(()).is_ok() {} });
    }
    Ok(interrupts)
}

#[allow(unsafe_code)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only writes the current one into it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
