//! The cluster's shared secret.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use subtle::ConstantTimeEq;
use tenon_model::{Cannot, Failure, Result};
use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::Interceptor;
use tonic::{Request, Status};

/// Has no `Debug` or `Display`, so that it cannot reach a log by accident. As an interceptor, it signs requests.
#[derive(Clone)]
pub struct Token {
    header: MetadataValue<Ascii>,
}

impl Token {
    pub fn new(secret: &str) -> Result<Token> {
        let secret = secret.trim();
        let header = format!("Bearer {secret}").parse().ok().filter(|_| !secret.is_empty() && secret.is_ascii());
        let mut header: MetadataValue<Ascii> =
            header.ok_or_else(|| Failure::usage("a token is one line of ASCII text"))?;
        header.set_sensitive(true);
        Ok(Token { header })
    }

    pub fn read(file: &Path) -> Result<Token> {
        Token::new(&std::fs::read_to_string(file).cannot("read the token in", file.display())?)
    }

    /// Reads `file`, after making it if it does not exist.
    pub fn read_or_make(file: &Path) -> Result<Token> {
        if !file.exists() {
            write_once(file, &(random_text()? + "\n"))?;
        }
        Token::read(file)
    }

    /// Where a coordinator keeps the token that it made, and where the same user's clients look for it.
    pub fn usual_file() -> Result<PathBuf> {
        let config = std::env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let config = config.or_else(|| Some(std::env::home_dir()?.join(".config")));
        Ok(config
            .ok_or_else(|| Failure::usage("there is no home folder; set TENON_TOKEN or --token-file"))?
            .join("tenon/token"))
    }

    /// Whether `authorization` is the value of this token's header.
    pub fn admits(&self, authorization: &[u8]) -> bool {
        self.header.as_bytes().ct_eq(authorization).into()
    }

    pub fn is(&self, secret: &str) -> bool {
        self.admits(format!("Bearer {}", secret.trim()).as_bytes())
    }

    pub fn guard(&self) -> Guard {
        Guard(self.clone())
    }
}

/// Hex digits that nobody can guess.
pub fn random_text() -> Result<String> {
    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(Failure::io)?;
    Ok(random.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Makes a file that only its owner can read. If another process makes it first, theirs stays.
pub(crate) fn write_once(file: &Path, content: &str) -> Result<()> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let written = std::fs::create_dir_all(folder).and_then(|()| {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(file).map(drop).map_err(|error| error.error)
    });
    match written {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && file.exists() => Ok(()),
        written => written.cannot("write", file.display()),
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.header.clone());
        Ok(request)
    }
}

/// Refuses requests without the token.
#[derive(Clone)]
pub struct Guard(Token);

impl Interceptor for Guard {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        match request.metadata().get("authorization") {
            Some(given) if self.0.admits(given.as_bytes()) => Ok(request),
            _ => Err(Status::unauthenticated(
                "the token is missing or wrong; set TENON_TOKEN or --token-file to the cluster's",
            )),
        }
    }
}
