//! The files on the client's side of a job: pipes to read, and streams and files to write.

use std::collections::BTreeMap;
use std::fs::{self, File};

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_formats::merge_pieces;
use tenon_model::{Cannot, CopiedFile, Failure, Input, JobSpec, Mode, Output, Result, Role};
use tenon_storage::{
    CLUSTER_PREFIX, Delivery, Destination, Replace, S3_PREFIX, Store, Stream, TempFolder, commit, temp_failure,
    widen_pipe,
};

const STANDARD: &str = "-";

/// Whether a cluster can reach `path` without the client's help.
pub fn is_on_cluster(path: &str) -> bool {
    path.starts_with(CLUSTER_PREFIX) || path.starts_with(S3_PREFIX)
}

/// Refuses paths that this run could only mistake for local ones.
pub fn check_paths(spec: &JobSpec, on_cluster: bool) -> Result<()> {
    let inputs: Vec<String> = spec.inputs().map(Input::to_string).collect();
    if inputs.iter().filter(|path| *path == STANDARD).count() > 1 {
        return Err(Failure::usage("only one input can be read from standard input"));
    }
    if spec.outputs.values().filter(|output| output.name() == STANDARD).count() > 1 {
        return Err(Failure::usage("only one output can go to standard output; give -o"));
    }
    for path in inputs.iter().map(String::as_str).chain(spec.outputs.values().map(Output::name)) {
        if path.is_empty() {
            return Err(Failure::usage("a path is empty"));
        }
        if path.starts_with(CLUSTER_PREFIX) && !on_cluster {
            return Err(Failure::usage(format!("{path} is on a cluster; add --coordinator URL")));
        }
        if path
            .split_once("://")
            .is_some_and(|(scheme, _)| scheme != "s3" && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        {
            return Err(Failure::usage(format!("{path} is neither a file nor in S3 (s3://…); mount or copy it")));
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

/// Copies the inputs that can be read only once, since a job may have to read a table again.
pub async fn spool_pipes(spec: &mut JobSpec, temp: &TempFolder) -> Result<()> {
    let mut copies = Vec::new();
    for (number, input) in spec.inputs_mut().enumerate() {
        let path = input.to_string();
        if is_on_cluster(&path) || !is_stream(&path) {
            continue;
        }
        let name = if path == STANDARD { "standard input".to_owned() } else { path.clone() };
        let (folder, id) = (temp.path()?.to_owned(), format!("pipe-{number}"));
        let mut copy = File::create(folder.join(&id)).map_err(|error| temp_failure(&folder, &error))?;
        *input = Input::Copies(vec![CopiedFile { name: name.clone(), id, folders_below_root: 0 }]);
        // All at once, because one program may be filling several.
        copies.push(tokio::task::spawn_blocking(move || {
            let pipe = if path == STANDARD {
                std::io::stdin().as_fd().try_clone_to_owned().map(File::from)
            } else {
                File::open(&path)
            };
            std::io::copy(&mut pipe.inspect(widen_pipe).cannot("read", &name)?, &mut copy)
                .map_err(|error| temp_failure(&folder, &error))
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
    pub fn open(name: &str, replace: Replace, spec: &JobSpec) -> Result<ClientOutput> {
        if !is_stream(name) {
            let inputs = if Path::new(name).exists() { local_inputs(spec) } else { Vec::new() };
            return Destination::prepare(name, Path::new(name), replace, &inputs, None).map(ClientOutput::File);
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
    pub fn take_from(spec: &mut JobSpec, on_cluster: bool) -> Result<BTreeMap<Role, ClientOutput>> {
        let mut taken = BTreeMap::new();
        for (role, name) in hand_to_client(spec, on_cluster) {
            if spec.mode == Mode::Run {
                taken.insert(role, ClientOutput::open(&name, Replace::of(&spec.writing, role), spec)?);
            }
        }
        Ok(taken)
    }

    /// Writes an output that is at hand as a whole.
    pub fn deliver(&self, delivery: &Delivery) -> Result<()> {
        match self {
            ClientOutput::Stream(stream) => stream.deliver(delivery, merge_pieces),
            ClientOutput::File(destination) => {
                commit(&[destination.assemble(delivery, merge_pieces)?], &Store::unconfined())
            }
        }
    }

    pub fn stream(&self) -> Option<&Arc<Stream>> {
        if let ClientOutput::Stream(stream) = self { Some(stream) } else { None }
    }
}

/// Marks the client's outputs in `spec`, and returns their names.
pub fn hand_to_client(spec: &mut JobSpec, on_cluster: bool) -> Vec<(Role, String)> {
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
pub fn check_distinct(spec: &JobSpec, report: Option<&str>) -> Result<()> {
    let names =
        spec.outputs.values().map(Output::name).chain(report).filter(|name| !is_on_cluster(name) && !is_stream(name));
    Destination::check_distinct(&names.map(|name| (name, PathBuf::from(name))).collect::<Vec<_>>())
}

fn local_inputs(spec: &JobSpec) -> Vec<PathBuf> {
    spec.inputs()
        .map(Input::to_string)
        .filter(|path| !is_on_cluster(path))
        .flat_map(|path| Store::unconfined().list(&path).unwrap_or_default())
        .map(|file| file.path.into())
        .collect()
}
