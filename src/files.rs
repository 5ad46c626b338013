//! The files on the client's side of a job: pipes to read, and streams and files to write.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_engine::{CLUSTER_PREFIX, Delivery, Destination, Store, Stream, TempFolder, temp_failure};
use tenon_model::{Cannot, CopiedFile, Failure, Input, JoinSpec, Mode, Output, Result, Role, Side};

const STANDARD: &str = "-";

pub fn is_on_cluster(path: &str) -> bool {
    path.starts_with(CLUSTER_PREFIX)
}

/// Refuses paths that this run could only mistake for local ones.
pub fn check_paths(spec: &JoinSpec, on_cluster: bool) -> Result<()> {
    let inputs = Side::BOTH.map(|side| spec.inputs[side].to_string());
    if inputs == [STANDARD; 2] {
        return Err(Failure::usage("only one side can be read from standard input"));
    }
    if spec.outputs.values().filter(|output| output.name() == STANDARD).count() > 1 {
        return Err(Failure::usage("only one output can go to standard output; give -o"));
    }
    for path in inputs.iter().map(String::as_str).chain(spec.outputs.values().map(Output::name)) {
        if path.is_empty() {
            return Err(Failure::usage("a path is empty"));
        }
        if is_on_cluster(path) && !on_cluster {
            return Err(Failure::usage(format!("{path} is on a cluster; add --coordinator URL")));
        }
        if path.split_once("://").is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
            return Err(Failure::usage(format!("{path} is a URL, and Tenon reads and writes files; mount or copy it")));
        }
    }
    Ok(())
}

/// Whether `path` is a pipe or a device, or stands for an open file of this process.
fn is_stream(path: &str) -> bool {
    [STANDARD, "/dev/stdin", "/dev/stdout", "/dev/stderr"].contains(&path)
        || path.starts_with("/dev/fd/")
        || fs::metadata(path).is_ok_and(|about| !about.is_file() && !about.is_dir())
}

/// Copies the inputs that can be read only once, since a job may have to read a side again.
pub async fn spool_pipes(spec: &mut JoinSpec, temp: &TempFolder) -> Result<()> {
    let mut copies = Vec::new();
    for side in Side::BOTH {
        let path = spec.inputs[side].to_string();
        if is_on_cluster(&path) || !is_stream(&path) {
            continue;
        }
        let name = if path == STANDARD { "standard input".to_owned() } else { path.clone() };
        let (folder, id) = (temp.path()?.to_owned(), format!("pipe-{side}"));
        let mut copy = File::create(folder.join(&id)).map_err(|error| temp_failure(&folder, &error))?;
        spec.inputs[side] = Input::Copies(vec![CopiedFile { name: name.clone(), id }]);
        // Both at once, because one program may be filling both pipes.
        copies.push(tokio::task::spawn_blocking(move || {
            let pipe = if path == STANDARD {
                std::io::stdin().as_fd().try_clone_to_owned().map(File::from)
            } else {
                File::open(&path)
            };
            std::io::copy(&mut pipe.cannot("read", &name)?, &mut copy).map_err(|error| temp_failure(&folder, &error))
        }));
    }
    for copy in copies {
        copy.await.map_err(Failure::io)??;
    }
    Ok(())
}

/// Something that the client itself writes.
pub enum ClientOutput {
    Stream(Arc<Stream>),
    File(Destination),
}

impl ClientOutput {
    pub fn open(name: &str, overwrite: bool, spec: &JoinSpec) -> Result<ClientOutput> {
        if !is_stream(name) {
            let inputs = if Path::new(name).exists() { local_inputs(spec) } else { Vec::new() };
            return Destination::prepare(name, Path::new(name), overwrite, &inputs).map(ClientOutput::File);
        }
        let (name, file) = match name {
            STANDARD | "/dev/stdout" => {
                ("standard output", std::io::stdout().as_fd().try_clone_to_owned().map(File::from))
            }
            _ => (name, File::options().append(true).open(name)),
        };
        Ok(ClientOutput::Stream(Arc::new(Stream::new(name, file.cannot("write", name)?))))
    }

    /// Takes over the outputs that the job cannot publish itself: streams, and on a cluster this machine's files.
    pub fn take_from(spec: &mut JoinSpec, on_cluster: bool) -> Result<BTreeMap<Role, ClientOutput>> {
        let mut taken = BTreeMap::new();
        for (role, name) in hand_to_client(spec, on_cluster) {
            if spec.mode == Mode::Run {
                taken.insert(role, ClientOutput::open(&name, spec.writing.overwrite, spec)?);
            }
        }
        Ok(taken)
    }

    /// Writes an output that is at hand as a whole.
    pub fn deliver(&self, delivery: &Delivery) -> Result<()> {
        match self {
            ClientOutput::Stream(stream) => stream.deliver(delivery),
            ClientOutput::File(destination) => Destination::publish_all(&[(destination, delivery)]),
        }
    }

    pub fn stream(&self) -> Option<&Arc<Stream>> {
        if let ClientOutput::Stream(stream) = self { Some(stream) } else { None }
    }
}

/// Marks the client's outputs in `spec`, and returns their names.
pub fn hand_to_client(spec: &mut JoinSpec, on_cluster: bool) -> Vec<(Role, String)> {
    let ours = spec
        .outputs
        .iter_mut()
        .filter(|(_, output)| if on_cluster { !is_on_cluster(output.name()) } else { is_stream(output.name()) });
    let marked = ours.map(|(&role, output)| {
        let name = output.name().to_owned();
        *output = Output::Client(name.clone());
        (role, name)
    });
    marked.collect()
}

/// Refuses files on this machine, `report` among them, of which one is or holds another.
pub fn check_distinct(spec: &JoinSpec, report: Option<&str>) -> Result<()> {
    let names =
        spec.outputs.values().map(Output::name).chain(report).filter(|name| !is_on_cluster(name) && !is_stream(name));
    Destination::check_distinct(&names.map(|name| (name, PathBuf::from(name))).collect::<Vec<_>>())
}

fn local_inputs(spec: &JoinSpec) -> Vec<PathBuf> {
    let files = Side::BOTH
        .into_iter()
        .flat_map(|side| Store::unconfined().list(&spec.inputs[side].to_string()).unwrap_or_default());
    files.map(|file| file.path.into()).collect()
}
