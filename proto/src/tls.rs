//! What a server shows to prove who it is.

use std::path::Path;

use tenon_model::{Cannot, Failure, Result};

use crate::token::write_once;

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub(crate) key: String,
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
}
