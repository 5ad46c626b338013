//! A run on a cluster: upload the client's own inputs, submit, watch, and download its outputs.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;

use tenon_formats::merge_pieces;
use tenon_model::{Cannot, CopiedFile, Failure, Input, JobId, JobSpec, Progress, Result, Role, StoredFile};
use tenon_proto::{CHUNK_BYTES, random_text, stream_from_thread, v1};
use tenon_storage::{Delivery, Destination, StagedPiece, Store, TempFolder, commit};
use tokio_stream::StreamExt;
use tonic::Status;

use crate::client::{CallError, Client};
use crate::files::{self, ClientOutput};
use crate::session::Session;
#[derive(Default)]
pub struct Submission {
    /// A second submission with the same id finds the first one's job.
    pub request_id: Option<String>,
    /// Returns as soon as the cluster has accepted the job.
    pub detach: bool,
}

pub async fn run(client: &Client, spec: &mut JobSpec, submission: Submission, session: &mut Session) -> Result<()> {
    let Submission { request_id, detach } = submission;
    session.observer.show(&Progress { activity: "upload".to_owned(), fraction: 0.0 });
    session.interrupts.unless_one_comes(upload_inputs(client, spec, &session.temp)).await?;
    let is_named = request_id.is_some();
    let (status, replayed) =
        client.submit(v1::SubmitJobRequest::new(spec, request_id.map_or_else(random_text, Ok)?)).await?;
    // A random id is replayed only by this command's own retry.
    session.replayed = replayed && is_named;
    if session.replayed {
        session.observer.replayed(status.id);
    }
    session.observe(status);
    if detach {
        return Ok(());
    }

    let id = session.status.id;
    let ended = tokio::select! {
        ended = client.watch(id, |status| session.observer.show(&status.progress)) => ended?,
        () = session.interrupts.next() => session.interrupts.unless_one_comes(client.cancel(id)).await?,
    };
    session.observe(ended);
    session.status.failure.clone().map_or(Ok(()), Err)?;
    if session.outputs.is_empty() {
        return Ok(());
    }
    session.observer.show(&Progress::default());
    let downloaded = session.interrupts.unless_one_comes(download_outputs(client, id, &session.outputs)).await;
    // A retry with the same request id will want them. Outputs that are not released expire by themselves.
    if downloaded.is_ok() || !is_named {
        let _ = client.files().release(v1::ReleaseRequest { job_id: id.0 }).await;
    }
    downloaded.map_err(
        |failure| {
            if session.replayed { failure } else { failure.after_publishing(&spec.published_outputs()) }
        },
    )
}

pub fn request_json(mut spec: JobSpec, request_id: Option<String>) -> Result<String> {
    if let Some(path) = spec.inputs().map(Input::to_string).find(|path| !files::is_on_cluster(path)) {
        return Err(Failure::usage(format!(
            "--print-request uploads nothing, so {path} must be on the cluster, as in cluster:{path}"
        )));
    }
    files::hand_to_client(&mut spec, true);
    tenon_proto::request_json(&v1::SubmitJobRequest::new(&spec, request_id.unwrap_or_default()))
}

/// Sends the contents that the cluster lacks, and has `spec` name them by their hashes.
async fn upload_inputs(client: &Client, spec: &mut JobSpec, temp: &TempFolder) -> Result<()> {
    let store = Store::unconfined();
    let mut contents: HashMap<String, StoredFile> = HashMap::new();
    for input in spec.inputs_mut() {
        let stored = match input {
            Input::Path(path) if files::is_on_cluster(path) => continue,
            Input::Path(path) => store.list(path)?,
            Input::Copies(copies) => copies
                .iter()
                .map(|copy| store.pin_copy(&copy.name, &temp.path()?.join(&copy.id)))
                .collect::<Result<_>>()?,
        };
        let hash = |file: StoredFile| Ok((Store::unconfined().digest(&file)?, file));
        let hashed = tokio::task::spawn_blocking(move || stored.into_iter().map(hash).collect::<Result<Vec<_>>>());
        let hashed = hashed.await.map_err(Failure::io)??;
        *input = Input::Copies(
            hashed
                .iter()
                .map(|(id, file)| CopiedFile {
                    name: file.name.clone(),
                    id: id.clone(),
                    folders_below_root: file.folders_below_root,
                })
                .collect(),
        );
        contents.extend(hashed);
    }
    if contents.is_empty() {
        Ok(())
    } else {
        client.with_retries(async || upload_missing(client, &contents).await).await
    }
}

async fn upload_missing(client: &Client, contents: &HashMap<String, StoredFile>) -> Result<(), CallError> {
    let missing =
        client.files().find_missing(v1::FindMissingRequest { digests: contents.keys().cloned().collect() }).await?;
    client.note_answer();
    let missing: Vec<_> = missing
        .into_inner()
        .digests
        .into_iter()
        .filter_map(|digest| Some((contents.get(&digest)?.clone(), digest)))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }

    // A request stream cannot carry an error, so the reader's own travels beside it.
    let (verdict, read) = tokio::sync::oneshot::channel();
    let chunks = stream_from_thread(move |send| {
        let _ = verdict.send(missing.iter().try_for_each(|(file, digest)| {
            Store::unconfined().read_in_chunks(file, CHUNK_BYTES, |data, last| {
                send(v1::UploadRequest { digest: digest.clone(), data: data.into(), last })
            })
        }));
        Ok(())
    });
    let uploaded = client.files().upload(chunks.map_while(Result::ok)).await;
    match read.await {
        Ok(Err(failure)) if failure != Failure::cancelled() => Err(failure.into()),
        _ => Ok(uploaded.map(drop)?),
    }
}

async fn download_outputs(client: &Client, id: JobId, outputs: &BTreeMap<Role, ClientOutput>) -> Result<()> {
    let mut moves = Vec::new();
    for (&role, output) in outputs {
        if let ClientOutput::File(destination) = output {
            moves.push(destination.assemble(&download_file(client, id, role, destination).await?, merge_pieces)?);
        }
    }
    // A stream cannot be taken back, but its failure can still keep the files from being published.
    for (&role, stream) in outputs.iter().filter_map(|(role, output)| Some((role, output.stream()?))) {
        let written = download(client, v1::DownloadRequest::new(id, role, false), async |chunk| {
            // A full pipe must not keep this thread from answering pings and signals.
            let stream = stream.clone();
            tokio::task::spawn_blocking(move || stream.write(&[], &chunk.data)).await.map_err(Failure::io)?
        });
        stream.unless_closed(written.await)?;
    }
    commit(&moves, &Store::unconfined())
}

async fn download_file(client: &Client, id: JobId, role: Role, destination: &Destination) -> Result<Delivery> {
    let (mut delivery, mut current) = (Delivery::default(), None);
    download(client, v1::DownloadRequest::new(id, role, destination.is_folder()), async |chunk| {
        if delivery.pieces.len() <= chunk.part as usize {
            let path = destination.staging().path().join(format!("piece-{}", delivery.pieces.len()));
            current = Some(File::create(&path).cannot("write", destination.name())?);
            delivery.pieces.push(StagedPiece { path, bytes: 0, upload: None, folder: chunk.folder });
        }
        delivery.extension = chunk.extension.replace('/', "");
        let (Some(file), Some(piece)) = (&mut current, delivery.pieces.last_mut()) else { return Ok(()) };
        piece.bytes += chunk.data.len() as u64;
        file.write_all(&chunk.data).cannot("write", destination.name())
    })
    .await?;
    Ok(delivery)
}

/// Gives `take` each byte once, even if the download has to start again.
async fn download(
    client: &Client,
    request: v1::DownloadRequest,
    mut take: impl AsyncFnMut(v1::DownloadResponse) -> Result<()>,
) -> Result<()> {
    let mut taken = 0;
    let whole = async || {
        let (mut chunks, mut received) = (client.files().download(request).await?.into_inner(), 0);
        while let Some(mut chunk) = chunks.message().await? {
            let (repeated, last) = ((taken - received).min(chunk.data.len()), chunk.last);
            client.note_answer();
            received += chunk.data.len();
            chunk.data = chunk.data.slice(repeated..);
            taken += chunk.data.len();
            if last || !chunk.data.is_empty() {
                take(chunk).await?;
            }
            if last {
                return Ok(());
            }
        }
        Err(Status::unavailable("the download was cut off").into())
    };
    client.with_retries(whole).await
}
