//! A server's TLS identity.

use std::path::Path;

use tenon_model::{Cannot, Failure, Result};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::token::write_once;

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    key: String,
}

impl Identity {
    pub fn read(certificate: &Path, key: &Path) -> Result<Identity> {
        let read = |file: &Path| std::fs::read_to_string(file).cannot("read", file.display());
        Ok(Identity { certificate: read(certificate)?, key: read(key)? })
    }

    pub fn self_signed(names: &[String]) -> Result<Identity> {
        let made = rcgen::generate_simple_self_signed(names)
            .map_err(|error| Failure::usage(format!("cannot make a certificate: {error}")))?;
        Ok(Identity { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() })
    }

    /// Reads the two files, after making them for `names` if neither exists.
    pub fn read_or_make(certificate: &Path, key: &Path, names: &[String]) -> Result<Identity> {
        if !certificate.exists() && !key.exists() {
            let made = Identity::self_signed(names)?;
            write_once(key, &made.key)?;
            write_once(certificate, &made.certificate)?;
        }
        Identity::read(certificate, key)
    }

    pub(crate) fn server_config(&self) -> Result<ServerConfig> {
        let configure = || -> Result<_, Box<dyn std::error::Error>> {
            let chain = CertificateDer::pem_slice_iter(self.certificate.as_bytes()).collect::<Result<_, _>>()?;
            let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
            let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
            Ok(builder.with_single_cert(chain, PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)?)
        };
        configure().map_err(|error| Failure::usage(format!("cannot use the certificate: {error}")))
    }
}

/// Adds advice to the error for a certificate from a plain `openssl req -x509`, which is a CA certificate with no host
/// names.
pub(crate) fn with_certificate_advice(cause: String) -> String {
    if !["CaUsedAsEndEntity", "not valid for any names"].iter().any(|refusal| cause.contains(refusal)) {
        return cause;
    }
    format!(
        "{cause}; a server's certificate must name its host and must not be an authority's. Make one with the \
         coordinator's --tls-self-signed HOST, or give `openssl req -x509` the options \
         -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:HOST,IP:ADDRESS"
    )
}
