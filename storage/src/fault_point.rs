//! Named places at which a test can hold a process, to kill it or to damage its files at an exact moment.
//!
//! They exist only with the `fault-points` feature, which the test suite turns on. `TENON_FAULT_POINTS` then names a
//! folder that all its processes share. To hold whichever process makes the second visit to `reduce-starts`, a test
//! creates the file `reduce-starts.2` there. That process renames it to `held`, writes its id in it, and goes on once
//! it is removed.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

fn folder() -> Option<PathBuf> {
    if cfg!(feature = "fault-points") { std::env::var_os("TENON_FAULT_POINTS").map(PathBuf::from) } else { None }
}

/// Waits here if a test has asked for that.
pub fn reach(name: &str) {
    // This fails at every visit but the chosen one.
    let _ = folder().map(|folder| hold(&folder, name));
}

fn hold(folder: &Path, name: &str) -> io::Result<()> {
    let mut visits = File::options().append(true).create(true).open(folder.join(format!("{name}.visits")))?;
    visits.write_all(b".")?;
    let held = folder.join("held");
    fs::rename(folder.join(format!("{name}.{}", visits.stream_position()?)), &held)?;
    fs::write(&held, std::process::id().to_string())?;
    while held.exists() {
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

/// Whether a test has created the file `name`, to have this process misbehave.
pub fn is_armed(name: &str) -> bool {
    folder().is_some_and(|folder| folder.join(name).exists())
}
