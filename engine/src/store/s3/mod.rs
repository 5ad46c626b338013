//! S3 and its likes. Credentials come from this process's `AWS_*` variables, and never travel.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use object_store::{
    BackoffConfig, ClientConfigKey, ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
};
use parking_lot::Mutex;
use tenon_model::{Failure, FailureKind, MAX_FILES, Result, StoredFile, Upload};

use super::far::{FarStore, Reply, wait};
use super::{GLOB_MARKS, changed};

pub const S3_PREFIX: &str = "s3://";
const USUAL_PATIENCE: u64 = 60;

#[derive(Default)]
pub struct S3 {
    buckets: Mutex<HashMap<String, Arc<AmazonS3>>>,
}

/// The one place where a client is built. Left to itself, it would ask the cloud's metadata address for keys.
fn connect(bucket: &str) -> Result<AmazonS3> {
    let settings = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"))?.to_ascii_lowercase();
        Some((name.parse::<Setting>().ok()?, value.into_string().ok()?))
    });
    // Amazon's own clients send this. Some servers guess the type of a part without one, and compress it if it is text.
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("binary/octet-stream"))]);
    // `from_env` cannot be used, since client options would replace the ones that it has read.
    let builder = AmazonS3Builder::new().with_client_options(ClientOptions::new().with_default_headers(headers));
    let builder =
        settings.fold(builder, |builder, (name, value)| builder.with_config(name, value)).with_bucket_name(bucket);
    let has = |setting: Setting| {
        builder.get_config_value(&setting).is_some_and(|value| !value.is_empty() && value != "false")
    };
    let is_chosen = has(Setting::AccessKeyId)
        || has(Setting::SkipSignature)
        || has(Setting::WebIdentityTokenFile) && has(Setting::RoleArn)
        || std::env::var("TENON_S3_INSTANCE_ROLE").is_ok_and(|value| value == "true");
    if !is_chosen {
        return Err(Failure::usage(
            "S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; or AWS_SKIP_SIGNATURE=true for a public bucket, \
             or TENON_S3_INSTANCE_ROLE=true to use this machine's role",
        ));
    }
    let endpoint =
        builder.get_config_value(&Setting::S3Endpoint).or_else(|| builder.get_config_value(&Setting::Endpoint));
    let patience =
        std::env::var("TENON_S3_PATIENCE").ok().and_then(|seconds| seconds.parse().ok()).unwrap_or(USUAL_PATIENCE);
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
    builder
        .with_retry(RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: Duration::from_secs(patience) })
        .with_allow_http(endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")))
        // The usual 30 s would cover a whole part, however large and however slow the line.
        .with_config(Setting::Client(ClientConfigKey::Timeout), "10m")
        .with_config(Setting::Client(ClientConfigKey::ReadTimeout), "30s")
        .build()
        .map_err(|error| Failure::usage(format!("cannot use S3: {error}")))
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

/// The client has already waited out whatever could pass, so no other attempt would do better.
fn explain(action: &str, url: &str, error: &object_store::Error) -> Failure {
    Failure::new(FailureKind::Unavailable, format!("cannot {action} {url}: {error}"))
}

impl S3 {
    fn locate(&self, url: &str) -> Result<(Arc<AmazonS3>, Key)> {
        let ((bucket, key), mut buckets) = (parse(url)?, self.buckets.lock());
        if !buckets.contains_key(bucket) {
            buckets.insert(bucket.to_owned(), Arc::new(connect(bucket)?));
        }
        Ok((buckets[bucket].clone(), key))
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
        let (located, url) = (self.locate(url), url.to_owned());
        async move {
            let (bucket, key) = located?;
            call(bucket, key).await.map_err(|error| match error {
                object_store::Error::Precondition { .. } => changed(&url),
                error => explain(action, &url, &error),
            })
        }
        .boxed()
    }

    pub fn head(&self, url: &str) -> Result<Option<StoredFile>> {
        let found = wait(self.call("read", url, async |bucket, key| match bucket.head(&key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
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
        let owned = url.to_owned();
        wait(self.call("list", url, async move |bucket, key| {
            let files = bucket
                .list(Some(&key))
                .try_filter_map(move |object| std::future::ready(Ok(pin(&owned, object).ok().filter(&is_wanted))));
            files.take(MAX_FILES + 1).try_collect().await
        }))
    }

    /// The objects of a key, a prefix or a glob.
    pub fn list(&self, given: &str) -> Result<Vec<StoredFile>> {
        let literal = given
            .find(GLOB_MARKS)
            .map_or(given, |mark| given[..mark].rsplit_once('/').map_or("", |(literal, _)| literal))
            .trim_end_matches('/');
        if literal == given
            && !parse(given)?.1.as_ref().is_empty()
            && let Some(file) = self.head(given)?
        {
            return Ok(vec![file]);
        }
        let pattern = glob::Pattern::new(given.trim_end_matches('/'))
            .map_err(|error| Failure::usage(format!("{given}: {error}")))?;
        let (options, skipped) =
            (glob::MatchOptions { require_literal_separator: true, ..Default::default() }, literal.len());
        self.below(literal, move |file| {
            let mut with_folders =
                std::iter::successors(Some(file.name.as_str()), |name| Some(name.rsplit_once('/')?.0));
            // Some tools mark a folder with an empty object.
            file.size > 0
                && !file.name.get(skipped..).unwrap_or_default().split('/').any(|name| name.starts_with(['_', '.']))
                && with_folders.any(|name| pattern.matches_with(name, options))
        })
    }

    /// Makes an uploaded file of `bytes` visible. Doing so again is no error.
    pub fn complete(&self, upload: &Upload, bytes: u64) -> Reply<()> {
        let (id, parts) =
            (upload.id.clone(), upload.tags.iter().map(|tag| PartId { content_id: tag.clone() }).collect());
        self.call("publish", &upload.path, async move |bucket, key| {
            match bucket.complete_multipart(&key, &id, parts).await {
                Err(object_store::Error::NotFound { .. }) if bucket.head(&key).await?.size == bytes => Ok(()),
                completed => completed.map(drop),
            }
        })
    }

    pub fn delete(&self, url: &str) -> Reply<()> {
        self.call("delete", url, async |bucket, key| match bucket.delete(&key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted,
        })
    }

    pub fn put_empty(&self, url: &str) -> Reply<()> {
        self.call("write", url, async |bucket, key| bucket.put(&key, Default::default()).await.map(drop))
    }
}

fn pin(url: &str, object: ObjectMeta) -> Result<StoredFile> {
    let name = format!("{S3_PREFIX}{}/{}", parse(url)?.0, object.location);
    Ok(StoredFile { path: name.clone(), name, size: object.size, modified: None, etag: object.e_tag, digest: None })
}

impl FarStore for S3 {
    fn read(&self, file: &StoredFile, range: Range<u64>) -> Reply<Bytes> {
        let options = GetOptions { if_match: file.etag.clone(), range: Some(range.into()), ..GetOptions::default() };
        self.call("read", &file.path, async |bucket, key| bucket.get_opts(&key, options).await?.bytes().await)
    }

    fn begin(&self, path: &str) -> Reply<String> {
        self.call("write", path, async |bucket, key| bucket.create_multipart(&key).await)
    }

    fn put(&self, upload: &Upload, index: usize, _: u64, bytes: Bytes) -> Reply<String> {
        let id = upload.id.clone();
        self.call("write", &upload.path, async move |bucket, key| {
            Ok(bucket.put_part(&key, &id, index, bytes.into()).await?.content_id)
        })
    }

    fn abort(&self, upload: &Upload) -> Reply<()> {
        let id = upload.id.clone();
        self.call("abort the upload of", &upload.path, async move |bucket, key| bucket.abort_multipart(&key, &id).await)
    }
}
