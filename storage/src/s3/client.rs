//! How a bucket's client is configured. Credentials come from this process's `AWS_*` variables, and never travel.

use std::time::Duration;

use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue, IF_NONE_MATCH};
use http::{Response, StatusCode};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use tenon_model::{Failure, Result, printable};

const DEFAULT_RETRY_TIMEOUT_SECONDS: u64 = 60;
/// For a whole request, however large its part and however slow the line.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// The library takes timeouts and headers for a whole client, so each kind of request has its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    General,
    /// The server is silent for as long as a part is being sent, so silence is no fault.
    SendPart,
    /// Fails if the object exists.
    Create,
}

/// The one place where a client is built. Left to itself, it would ask the cloud's metadata address for keys.
pub fn connect(bucket: &str, purpose: Purpose) -> Result<AmazonS3> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let builder = configure(variables, purpose).with_bucket_name(bucket);
    if !names_credentials(&builder) && !std::env::var("TENON_S3_INSTANCE_ROLE").is_ok_and(|value| value == "true") {
        return Err(Failure::usage(
            "S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; or AWS_SKIP_SIGNATURE=true for a public bucket, \
             or TENON_S3_INSTANCE_ROLE=true to use this machine's role",
        ));
    }
    let endpoint =
        builder.get_config_value(&Setting::S3Endpoint).or_else(|| builder.get_config_value(&Setting::Endpoint));
    let region = builder.get_config_value(&Setting::Region).unwrap_or_else(|| "us-east-1".to_owned());
    let timeout = std::env::var("TENON_S3_PATIENCE").ok().and_then(|seconds| seconds.parse().ok());
    let retry_timeout = Duration::from_secs(timeout.unwrap_or(DEFAULT_RETRY_TIMEOUT_SECONDS));
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
    builder
        .with_retry(RetryConfig { backoff, max_retries: usize::MAX, retry_timeout })
        .with_allow_http(endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")))
        .with_http_connector(Connector { region })
        .build()
        .map_err(|error| Failure::usage(format!("cannot use S3: {error}")))
}

/// `from_env` cannot be used, since client options would replace the ones that it has read.
fn configure(variables: impl Iterator<Item = (String, String)>, purpose: Purpose) -> AmazonS3Builder {
    // Amazon's own clients send this. Some servers guess the type of a part without one, and compress it if it is text.
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("binary/octet-stream"))]);
    if purpose == Purpose::Create {
        headers.insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
    }
    let options = ClientOptions::new().with_default_headers(headers).with_timeout(REQUEST_TIMEOUT);
    let options = if purpose == Purpose::SendPart { options } else { options.with_read_timeout(SILENCE_TIMEOUT) };
    let mut builder = AmazonS3Builder::new().with_client_options(options);
    for (name, value) in variables.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty()) {
        if let Ok(setting) = name.to_ascii_lowercase().parse() {
            builder = builder.with_config(setting, value);
        }
    }
    builder
}

/// Whether the library has a way to sign requests, or no need to, other than by asking a metadata address.
fn names_credentials(builder: &AmazonS3Builder) -> bool {
    // These are the spellings that the library reads as true.
    let is_true = |value: String| ["1", "true", "on", "yes", "y"].contains(&value.to_ascii_lowercase().as_str());
    let has = |setting: Setting| builder.get_config_value(&setting).is_some();
    has(Setting::AccessKeyId)
        || has(Setting::WebIdentityTokenFile) && has(Setting::RoleArn)
        || builder.get_config_value(&Setting::SkipSignature).is_some_and(is_true)
}

#[derive(Debug)]
struct Connector {
    region: String,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Interpreter { client, region: self.region.clone() }))
    }
}

/// Reads the two answers of S3 that the library does not understand.
#[derive(Debug)]
struct Interpreter {
    client: HttpClient,
    region: String,
}

#[async_trait::async_trait]
impl HttpService for Interpreter {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.client.execute(request).await?;
        if ![StatusCode::MOVED_PERMANENTLY, StatusCode::BAD_REQUEST].contains(&response.status()) {
            return Ok(response);
        }
        let region = response.headers().get("x-amz-bucket-region").and_then(|value| value.to_str().ok());
        if let Some(region) = region.filter(|region| *region != self.region).map(printable) {
            let cause = format!("the bucket is in the region {region}, not {}; set AWS_REGION={region}", self.region);
            return Err(HttpError::new(HttpErrorKind::Unknown, std::io::Error::other(cause)));
        }
        // S3 reports a stalled upload as 400, and the library retries it only as 408.
        let (mut head, body) = response.into_parts();
        let body = body.bytes().await?;
        if memchr::memmem::find(&body, b"<Code>RequestTimeout</Code>").is_some() {
            head.status = StatusCode::REQUEST_TIMEOUT;
        }
        Ok(Response::from_parts(head, body.into()))
    }
}

#[cfg(test)]
mod tests {
    use object_store::ClientConfigKey;

    use super::*;

    fn builder(variables: &[(&str, &str)], purpose: Purpose) -> AmazonS3Builder {
        configure(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())), purpose)
    }

    #[test]
    fn only_what_the_library_reads_as_credentials_passes_the_guard() {
        let passes = |variables: &[(&str, &str)]| names_credentials(&builder(variables, Purpose::General));
        for value in ["", "0", "false", "False", "OFF", "no", "n", "maybe"] {
            assert!(!passes(&[("AWS_SKIP_SIGNATURE", value)]), "{value}");
        }
        for value in ["1", "true", "True", "on", "YES", "y"] {
            assert!(passes(&[("AWS_SKIP_SIGNATURE", value)]), "{value}");
        }
        assert!(passes(&[("AWS_ACCESS_KEY_ID", "key")]));
        assert!(passes(&[("AWS_WEB_IDENTITY_TOKEN_FILE", "token"), ("AWS_ROLE_ARN", "role")]));
        assert!(!passes(&[("AWS_ACCESS_KEY_ID", "")]) && !passes(&[("AWS_ROLE_ARN", "role")]) && !passes(&[]));
    }

    #[test]
    fn silence_is_no_fault_while_a_part_is_sent() {
        let timeout = |purpose| builder(&[], purpose).get_config_value(&Setting::Client(ClientConfigKey::ReadTimeout));
        assert_eq!((timeout(Purpose::SendPart), timeout(Purpose::General)), (None, Some("30s".to_owned())));
    }
}
