//! How paths are written, and where they lead.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tenon_model::{Failure, FailureKind};

/// The folder of the data root where the coordinator keeps uploads and outputs that wait for their client.
pub const PRIVATE_FOLDER: &str = ".tenon";

pub const CLUSTER_PREFIX: &str = "cluster:";

pub const GLOB_MARKS: [char; 3] = ['*', '?', '['];

pub const PIECE_PREFIX: &str = "piece-";

/// `path` with every link followed, as far as it exists.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            let parent = real_path(if parent.as_os_str().is_empty() { Path::new(".") } else { parent })?;
            match fs::read_link(parent.join(name)) {
                Ok(target) => real_path(&parent.join(target)),
                Err(_) => Ok(parent.join(name)),
            }
        }
        (real, ..) => real,
    }
}

pub fn outside_root(given: &str) -> Failure {
    Failure::usage(format!("{given} is outside the cluster's data root"))
}

pub fn changed(name: &str) -> Failure {
    Failure::new(FailureKind::Unavailable, format!("{name} changed while the job was reading it; run the job again"))
}
