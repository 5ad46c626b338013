//! S3 and compatible object stores.

pub mod client;
pub mod listing;

use std::collections::hash_map::{Entry, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use md5::{Digest, Md5};
use object_store::aws::AmazonS3;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tenon_model::{Failure, FailureKind, MAX_FILES, Result, StoredFile, Upload};

use self::client::{Purpose, connect};
use crate::paths::changed;
use crate::remote::{RemoteStore, Reply, wait};

pub const S3_PREFIX: &str = "s3://";

#[derive(Default)]
pub struct S3 {
    clients: Mutex<HashMap<(String, Purpose), Arc<AmazonS3>>>,
}

/// What is known to have come of completing an upload. After any other failure, the store may still complete it.
pub enum CompletionOutcome {
    Completed,
    /// The object was there already: an earlier call completed it, or another job wrote the same bytes.
    Found,
    Refused(Failure),
}

/// The bucket and the key of a URL. A key with `..` or an empty segment in it is refused.
pub fn parse(url: &str) -> Result<(&str, Key)> {
    let rest = url.strip_prefix(S3_PREFIX).unwrap_or(url);
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let is_bucket = !bucket.trim_matches('.').is_empty()
        && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    Key::parse(key)
        .ok()
        .filter(|_| is_bucket)
        .map(|key| (bucket, key))
        .ok_or_else(|| Failure::usage(format!("{url} is not of the form s3://bucket/key")))
}

/// The client has already retried transient errors, so another attempt at the task would do no better.
fn explain(action: &str, url: &str, cause: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Unavailable, format!("cannot {action} {url}: {cause}"))
}

/// Whether an object with this ETag is the completed `upload`. Such an ETag is the MD5 of the parts'
/// MD5s, and their count.
fn is_made_from(etag: Option<&str>, upload: &Upload) -> bool {
    // With checksums turned on, the library wraps a part's ETag in XML.
    let digest_in = |tag: &str| {
        let hex = tag.split(|character: char| !character.is_ascii_hexdigit()).find(|run| run.len() == 32)?;
        u128::from_str_radix(hex, 16).ok().map(u128::to_be_bytes)
    };
    let Some(parts) = upload.tags.iter().map(|tag| digest_in(tag)).collect::<Option<Vec<_>>>() else { return false };
    let expected = format!("{:032x}-{}", u128::from_be_bytes(Md5::digest(parts.concat()).into()), parts.len());
    etag.is_some_and(|etag| etag.trim_matches('"').eq_ignore_ascii_case(&expected))
}

impl S3 {
    fn locate(&self, url: &str, purpose: Purpose) -> Result<(Arc<AmazonS3>, Key)> {
        let (bucket, key) = parse(url)?;
        let client = match self.clients.lock().entry((bucket.to_owned(), purpose)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(Arc::new(connect(bucket, purpose)?)).clone(),
        };
        Ok((client, key))
    }

    fn call<T, F>(
        &self,
        action: &'static str,
        url: &str,
        call: impl FnOnce(Arc<AmazonS3>, Key) -> F + Send + 'static,
    ) -> Reply<T>
    where
        F: Future<Output = object_store::Result<T>> + Send,
    {
        let (located, url) = (self.locate(url, Purpose::General), url.to_owned());
        async move {
            let (bucket, key) = located?;
            call(bucket, key).await.map_err(|error| match error {
                Error::Precondition { .. } => changed(&url),
                error => explain(action, &url, error),
            })
        }
        .boxed()
    }

    pub fn head(&self, url: &str) -> Result<Option<StoredFile>> {
        let found = wait(self.call("read", url, async |bucket, key| match bucket.head(&key).await {
            Err(Error::NotFound { .. }) => Ok(None),
            found => found.map(Some),
        }))?;
        found.map(|object| pin(url, object)).transpose()
    }

    /// The objects below a prefix that `is_wanted`, and at most one more than a table may have.
    pub fn below(
        &self,
        url: &str,
        is_wanted: impl Fn(&StoredFile) -> bool + Send + 'static,
    ) -> Result<Vec<StoredFile>> {
        self.first_below(url, MAX_FILES + 1, is_wanted)
    }

    fn first_below(
        &self,
        url: &str,
        count: usize,
        is_wanted: impl Fn(&StoredFile) -> bool + Send + 'static,
    ) -> Result<Vec<StoredFile>> {
        let owned = url.to_owned();
        wait(self.call("list", url, async move |bucket, key| {
            let files = bucket
                .list(Some(&key))
                .try_filter_map(move |object| std::future::ready(Ok(pin(&owned, object).ok().filter(&is_wanted))));
            files.take(count).try_collect().await
        }))
    }

    /// Makes an upload of `size` bytes visible, in the place of `replaced`. With `must_be_new`, it replaces no object.
    pub fn complete(
        &self,
        (upload, size): &(Upload, u64),
        replaced: Option<&StoredFile>,
        must_be_new: bool,
    ) -> Reply<CompletionOutcome> {
        let general = self.locate(&upload.path, Purpose::General);
        let creating = must_be_new.then(|| self.locate(&upload.path, Purpose::Create));
        let (upload, size, old_etag) = (upload.clone(), *size, replaced.and_then(|file| file.etag.clone()));
        async move {
            let (general, key) = general?;
            let parts = || upload.tags.iter().map(|tag| PartId { content_id: tag.clone() }).collect();
            let first_choice = creating.transpose()?.map_or_else(|| general.clone(), |(client, _)| client);
            let mut completed = first_choice.complete_multipart(&key, &upload.id, parts()).await;
            // Some stores have no conditional writes. The check before the commit must do for those.
            if must_be_new && completed.as_ref().is_err_and(|error| error.to_string().contains("501 Not Implemented")) {
                completed = general.complete_multipart(&key, &upload.id, parts()).await;
            }
            let Err(error) = completed else { return Ok(CompletionOutcome::Completed) };
            let unknown = |cause| explain("publish", &upload.path, cause);
            let object = match general.head(&key).await {
                Err(Error::NotFound { .. }) => None,
                found => Some(found.map_err(unknown)?),
            };
            // Some stores' ETags say nothing of the content. There, a new object has taken the place of the upload.
            let is_gone = matches!(error, Error::NotFound { .. });
            if object.is_some_and(|object| {
                is_made_from(object.e_tag.as_deref(), &upload)
                    || is_gone && object.size == size && object.e_tag != old_etag
            }) {
                return Ok(CompletionOutcome::Found);
            }
            let cause = match error {
                Error::NotFound { .. } => "the store has lost the upload; run the job again".to_owned(),
                Error::Precondition { .. } => {
                    "it has appeared while the job ran, and --overwrite was not given".to_owned()
                }
                Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => error.to_string(),
                other => return Err(unknown(other)),
            };
            Ok(CompletionOutcome::Refused(explain("publish", &upload.path, cause)))
        }
        .boxed()
    }

    pub fn delete(&self, url: &str) -> Reply<()> {
        self.call("delete", url, async |bucket, key| match bucket.delete(&key).await {
            Err(Error::NotFound { .. }) => Ok(()),
            deleted => deleted,
        })
    }

    pub fn put_empty(&self, url: &str) -> Reply<()> {
        self.call("write", url, async |bucket, key| bucket.put(&key, Default::default()).await.map(drop))
    }
}

fn pin(url: &str, object: ObjectMeta) -> Result<StoredFile> {
    let name = format!("{S3_PREFIX}{}/{}", parse(url)?.0, object.location);
    Ok(StoredFile { path: name.clone(), name, size: object.size, etag: object.e_tag, ..StoredFile::default() })
}

impl RemoteStore for S3 {
    fn read(&self, file: &StoredFile, range: Range<u64>) -> Reply<Bytes> {
        let options = GetOptions { if_match: file.etag.clone(), range: Some(range.into()), ..GetOptions::default() };
        self.call("read", &file.path, async |bucket, key| bucket.get_opts(&key, options).await?.bytes().await)
    }

    fn begin(&self, path: &str) -> Reply<String> {
        self.call("write", path, async |bucket, key| bucket.create_multipart(&key).await)
    }

    fn put(&self, upload: &Upload, index: usize, _: u64, bytes: Bytes) -> Reply<String> {
        let (located, id, url) = (self.locate(&upload.path, Purpose::SendPart), upload.id.clone(), upload.path.clone());
        async move {
            let (bucket, key) = located?;
            let sent = bucket.put_part(&key, &id, index, bytes.into()).await;
            sent.map(|part| part.content_id).map_err(|error| explain("write", &url, error))
        }
        .boxed()
    }

    fn abort(&self, upload: &Upload) -> Reply<()> {
        let id = upload.id.clone();
        self.call("abort the upload of", &upload.path, async move |bucket, key| bucket.abort_multipart(&key, &id).await)
    }
}
