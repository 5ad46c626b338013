use tenon_model::{Cannot, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ctrl-C and SIGTERM, which from now on no longer kill the process.
pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).cannot("catch", "signals");
        // Once this is caught, a write past `ulimit -f` fails like any other, and the job cleans up.
        drop(catch(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        Ok(Interrupts([catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
