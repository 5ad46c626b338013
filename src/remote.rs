//! A run on a cluster: upload the client's own inputs, submit, watch, and download its outputs.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;

use tenon_engine::{Delivery, Destination, Store, TempFolder};
use tenon_model::{Cannot, CopiedFile, Failure, Input, JobId, JoinSpec, Progress, Result, Role, Side, StoredFile};
use tenon_proto::v1::submit_job_request::Job;
use tenon_proto::{CHUNK_BYTES, WireEnum, stream_from_thread, v1};
use tokio_stream::StreamExt;

use crate::client::Client;
use crate::files::{self, ClientOutput};
use crate::join::Session;

pub async fn run(
    client: &Client,
    spec: &mut JoinSpec,
    request_id: Option<String>,
    detach: bool,
    session: &mut Session,
) -> Result<()> {
    session.progress.show(&Progress { activity: "upload".to_owned(), fraction: 0.0 });
    Session::unless_interrupted(&mut session.interrupts, upload_inputs(client, spec, &session.temp)).await?;
    session.observe(client.submit(request(spec, request_id)).await?);
    if detach {
        return Ok(());
    }

    let id = session.status.id;
    let ended = tokio::select! {
        ended = client.watch(id, |status| session.progress.show(&status.progress)) => ended?,
        () = session.interrupts.next() => Session::unless_interrupted(&mut session.interrupts, client.cancel(id)).await?,
    };
    session.observe(ended);
    session.status.failure.clone().map_or(Ok(()), Err)?;
    if session.outputs.is_empty() {
        return Ok(());
    }
    session.progress.clear();
    let downloaded =
        Session::unless_interrupted(&mut session.interrupts, download_outputs(client, id, &session.outputs)).await;
    // If this fails, the outputs expire by themselves.
    let _ = client.files().release(v1::ReleaseRequest { job_id: id.0 }).await;
    downloaded
}

fn request(spec: &JoinSpec, request_id: Option<String>) -> v1::SubmitJobRequest {
    v1::SubmitJobRequest { request_id: request_id.unwrap_or_default(), job: Some(Job::Join(spec.into())) }
}

pub fn request_json(mut spec: JoinSpec, request_id: Option<String>) -> Result<String> {
    if let Some(path) =
        Side::BOTH.map(|side| spec.inputs[side].to_string()).into_iter().find(|path| !files::is_on_cluster(path))
    {
        return Err(Failure::usage(format!(
            "--print-request uploads nothing, so {path} must be on the cluster, as in cluster:{path}"
        )));
    }
    files::hand_to_client(&mut spec, true);
    tenon_proto::request_json(&request(&spec, request_id))
}

/// Sends the contents that the cluster lacks, and has `spec` name them by their hashes.
async fn upload_inputs(client: &Client, spec: &mut JoinSpec, temp: &TempFolder) -> Result<()> {
    let store = Store::unconfined();
    let mut contents: HashMap<String, StoredFile> = HashMap::new();
    for side in Side::BOTH {
        let stored = match &spec.inputs[side] {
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
        spec.inputs[side] = Input::Copies(
            hashed.iter().map(|(id, file)| CopiedFile { name: file.name.clone(), id: id.clone() }).collect(),
        );
        contents.extend(hashed);
    }
    if contents.is_empty() {
        return Ok(());
    }
    let missing =
        client.files().find_missing(v1::FindMissingRequest { digests: contents.keys().cloned().collect() }).await;
    let missing = missing.map_err(|status| client.explain(status))?.into_inner().digests;
    if missing.is_empty() {
        return Ok(());
    }

    // A request stream cannot carry an error, so the reader's own travels beside it.
    let (verdict, read) = tokio::sync::oneshot::channel();
    let chunks = stream_from_thread(move |send| {
        let _ = verdict.send(missing.iter().filter_map(|digest| contents.get_key_value(digest)).try_for_each(
            |(digest, file)| {
                store.read_in_chunks(file, CHUNK_BYTES, |data, last| {
                    send(v1::UploadRequest { digest: digest.clone(), data: data.into(), last })
                })
            },
        ));
        Ok(())
    });
    let uploaded =
        client.files().upload(chunks.map_while(Result::ok)).await.map(drop).map_err(|status| client.explain(status));
    match read.await {
        Ok(Err(failure)) if failure != Failure::cancelled() => Err(failure),
        _ => uploaded,
    }
}

async fn download_outputs(client: &Client, id: JobId, outputs: &BTreeMap<Role, ClientOutput>) -> Result<()> {
    let mut staged = Vec::new();
    for (&role, output) in outputs {
        if let ClientOutput::File(destination) = output {
            staged.push((destination, download_file(client, id, role, destination).await?));
        }
    }
    Destination::publish_all(
        &staged.iter().map(|(destination, delivery)| (*destination, delivery)).collect::<Vec<_>>(),
    )?;
    for (&role, stream) in outputs.iter().filter_map(|(role, output)| Some((role, output.stream()?))) {
        download(client, id, role, false, async |chunk| {
            // A full pipe must not keep this thread from answering pings and signals.
            let stream = stream.clone();
            tokio::task::spawn_blocking(move || stream.write(&[], &chunk.data)).await.map_err(Failure::io)?
        })
        .await?;
    }
    Ok(())
}

async fn download_file(client: &Client, id: JobId, role: Role, destination: &Destination) -> Result<Delivery> {
    let (mut delivery, mut current) = (Delivery::default(), None);
    download(client, id, role, destination.is_folder(), async |chunk| {
        if delivery.pieces.len() <= chunk.part as usize {
            let piece = destination.staging().join(format!("piece-{}", delivery.pieces.len()));
            current = Some(File::create(&piece).cannot("write", destination.name())?);
            delivery.pieces.push(piece);
        }
        delivery.extension = chunk.extension.replace('/', "");
        current.as_mut().map_or(Ok(()), |file| file.write_all(&chunk.data)).cannot("write", destination.name())
    })
    .await?;
    Ok(delivery)
}

async fn download(
    client: &Client,
    id: JobId,
    role: Role,
    as_parts: bool,
    mut take: impl AsyncFnMut(v1::DownloadResponse) -> Result<()>,
) -> Result<()> {
    let answer = client.files().download(v1::DownloadRequest { job_id: id.0, role: role.to_wire(), as_parts }).await;
    let mut chunks = answer.map_err(|status| client.explain(status))?.into_inner();
    while let Some(chunk) = chunks.message().await.map_err(|status| client.explain(status))? {
        let last = chunk.last;
        take(chunk).await?;
        if last {
            return Ok(());
        }
    }
    Err(Failure::io("the download was cut off; run the job again"))
}
