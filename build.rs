//! Names this build by its version and a hash of its source, such as `0.1.0+5f3a9c01d2e4b687`.
//!
//! A coordinator and its workers exchange the task model and shuffle files as they are, with no schema. Any change to
//! the source may change their layout or their meaning, so only processes of one build may work together.

use std::hash::Hasher;
use std::path::Path;
use std::{fs, io};

const SOURCES: [&str; 11] = [
    "Cargo.toml",
    "coordinator/src",
    "engine/src",
    "formats/src",
    "planner/src",
    "scalar/src",
    "storage/src",
    "model/src",
    "proto/src",
    "proto/tenon",
    "worker/src",
];

fn hash(path: &Path, hasher: &mut impl Hasher) -> io::Result<()> {
    if path.is_dir() {
        let mut children = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        children.sort();
        children.iter().try_for_each(|child| hash(child, hasher))?;
    } else if path.extension().is_some_and(|extension| ["rs", "proto", "toml"].iter().any(|known| extension == *known))
    {
        hasher.write(&fs::read(path)?);
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let mut hasher = twox_hash::XxHash64::with_seed(0);
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        hash(Path::new(source), &mut hasher)?;
    }
    println!("cargo::rustc-env=TENON_BUILD={}+{:016x}", env!("CARGO_PKG_VERSION"), hasher.finish());
    Ok(())
}
