use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand};
use tenon::Client;
use tenon_model::{Cannot, Failure, Result};
use tenon_proto::{Identity, Remote, Token};

use super::machine::MachineArgs;
use super::values::one_of;

const USUAL_COORDINATOR: &str = "http://127.0.0.1:7070";

/// How to reach a coordinator.
#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClientArgs {
    /// The coordinator, such as http://127.0.0.1:7070
    #[arg(long, value_name = "URL", env = "TENON_COORDINATOR", global = true)]
    coordinator: Option<String>,
    /// Holds the cluster's token, unless TENON_TOKEN does [default: the one that a local coordinator made]
    #[arg(long, value_name = "FILE", env = "TENON_TOKEN_FILE", global = true)]
    token_file: Option<PathBuf>,
    /// The certificate that vouches for an https:// coordinator [default: the system's]
    #[arg(long, value_name = "FILE", env = "TENON_TLS_CA", global = true)]
    tls_ca: Option<PathBuf>,
}

impl ClientArgs {
    pub fn names_a_coordinator(&self) -> bool {
        self.url().is_some()
    }

    fn url(&self) -> Option<&str> {
        self.coordinator.as_deref().filter(|url| !url.is_empty())
    }

    pub fn client(&self) -> Result<Client> {
        let remote = self.remote()?;
        Ok(Client::new(&remote, &self.token(&remote)?))
    }

    pub fn authority(&self) -> Result<Option<String>> {
        read_authority(self.tls_ca.as_deref())
    }

    pub fn remote(&self) -> Result<Remote> {
        Remote::new(self.url().unwrap_or(USUAL_COORDINATOR), self.authority()?.as_deref(), None)
    }

    /// A token that was merely found is sent only to loopback, so a mistyped URL cannot leak it.
    pub fn token(&self, coordinator: &Remote) -> Result<Token> {
        if let Some(token) = self.token_file.as_deref().map(Token::read).or_else(token_in_environment) {
            return token;
        }
        let usual = Token::usual_file()?;
        if !coordinator.is_loopback() || !usual.exists() {
            return Err(Failure::io(format!(
                "{} needs the cluster's token; set TENON_TOKEN or --token-file",
                coordinator.url
            )));
        }
        Token::read(&usual)
    }

    /// Whether the token will have to come from a coordinator on this machine that has not made it yet.
    pub fn awaits_token(&self, coordinator: &Remote) -> bool {
        let given = self.token_file.is_some() || token_in_environment().is_some();
        !given && coordinator.is_loopback() && Token::usual_file().is_ok_and(|file| !file.exists())
    }
}

fn token_in_environment() -> Option<Result<Token>> {
    std::env::var("TENON_TOKEN").ok().filter(|secret| !secret.is_empty()).map(|secret| Token::new(&secret))
}

fn read_authority(file: Option<&Path>) -> Result<Option<String>> {
    file.map(|file| std::fs::read_to_string(file).cannot("read", file.display())).transpose()
}

#[derive(Args)]
#[command(next_help_heading = "Serving")]
pub struct ServerArgs {
    /// The server's certificate chain, in PEM
    #[arg(long, value_name = "FILE", env = "TENON_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", env = "TENON_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, on a network that you trust
    #[arg(long, env = "TENON_PLAINTEXT", value_parser = BoolishValueParser::new())]
    pub plaintext: bool,
    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", env = "TENON_LOG_FORMAT", default_value = "text", value_parser = one_of(&[("text", LogFormat::Text), ("json", LogFormat::Json)]))]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy)]
pub enum LogFormat {
    Text,
    Json,
}

impl ServerArgs {
    /// With `names`, files that do not exist are made.
    pub fn identity(&self, names: &[String]) -> Result<Option<Identity>> {
        let files = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        let read = |(certificate, key)| {
            if names.is_empty() {
                Identity::read(certificate, key)
            } else {
                Identity::read_or_make(certificate, key, names)
            }
        };
        files.map(read).transpose()
    }
}

#[derive(Args)]
pub struct CoordinatorArgs {
    /// The folder that cluster: paths are under
    #[arg(long, value_name = "DIR", env = "TENON_DATA_ROOT")]
    pub data_root: PathBuf,
    /// Where to keep the journal, so that jobs survive a restart [default: they do not]
    #[arg(long, value_name = "DIR", env = "TENON_STATE_DIR")]
    pub state_dir: Option<PathBuf>,
    /// A place in S3 that jobs may read and write, such as s3://bucket/data; may be repeated
    #[arg(long, value_name = "URL", env = "TENON_S3_PREFIX", value_delimiter = ',')]
    pub s3_prefix: Vec<String>,
    /// Where to serve the web page, metrics and health routes [default: 127.0.0.1:7071]
    #[arg(long, value_name = "IP:PORT", env = "TENON_HTTP")]
    pub http: Option<SocketAddr>,
    /// Where to serve gRPC
    #[arg(long, value_name = "IP:PORT", env = "TENON_LISTEN", default_value = "127.0.0.1:7070")]
    pub listen: SocketAddr,
    /// Holds the cluster's token, unless TENON_TOKEN does; made if missing [default: ~/.config/tenon/token]
    #[arg(long, value_name = "FILE", env = "TENON_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// How long a job waits while there is no worker
    #[arg(long, value_name = "SECONDS", env = "TENON_WORKER_WAIT", default_value_t = 60)]
    pub worker_wait: u32,
    /// How long a task may make no progress before it runs elsewhere; 0 for no limit
    #[arg(long, value_name = "SECONDS", env = "TENON_TASK_TIMEOUT", default_value_t = 600)]
    pub task_timeout: u32,
    #[command(flatten)]
    pub server: ServerArgs,
    /// If the certificate and key files are missing, make a self-signed pair for these host names
    #[arg(long, value_name = "NAMES", env = "TENON_TLS_SELF_SIGNED", value_delimiter = ',', requires = "tls_cert")]
    pub tls_self_signed: Vec<String>,
}

impl CoordinatorArgs {
    pub fn token(&self) -> Result<Token> {
        let given = self.token_file.as_deref().map(Token::read_or_make).or_else(token_in_environment);
        given.unwrap_or_else(|| Token::read_or_make(&Token::usual_file()?))
    }
}

#[derive(Args)]
pub struct WorkerArgs {
    /// Where this machine has the coordinator's data root [default: read and write through the coordinator]
    #[arg(long, value_name = "DIR", env = "TENON_DATA_ROOT")]
    pub data_root: Option<PathBuf>,
    /// Where to serve shuffle files to other workers
    #[arg(long, value_name = "IP:PORT", env = "TENON_LISTEN", default_value = "127.0.0.1:0")]
    pub listen: SocketAddr,
    /// Where other workers reach this one [default: where it listens, or the address it connects from]
    #[arg(long, value_name = "HOST:PORT", env = "TENON_ADVERTISE")]
    pub advertise: Option<String>,
    /// Also answer gRPC health checks here, without TLS
    #[arg(long, value_name = "IP:PORT", env = "TENON_HEALTH_LISTEN")]
    pub health_listen: Option<SocketAddr>,
    /// Run the commands of --reducer, which lets anyone with the token run anything here
    #[arg(long, env = "TENON_ALLOW_REDUCERS", value_parser = BoolishValueParser::new())]
    pub allow_reducers: bool,
    #[command(flatten)]
    pub client: ClientArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
    #[command(flatten)]
    pub server: ServerArgs,
}

#[derive(Args)]
pub struct ListArgs {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub client: ClientArgs,
}

#[derive(Args)]
pub struct JobsArgs {
    #[command(subcommand)]
    pub action: Option<JobsAction>,
    #[command(flatten)]
    pub list: ListArgs,
}

#[derive(Subcommand)]
pub enum JobsAction {
    /// List jobs, newest first
    List,
    /// Show a job's plan and report
    Show { id: u64 },
    /// Follow a job, and exit with its code
    Watch { id: u64 },
    /// Cancel a job
    Cancel { id: u64 },
}

#[derive(Args)]
pub struct HealthArgs {
    /// Where the coordinator or the worker listens
    url: String,
    /// The certificate that vouches for an https:// server [default: the system's]
    #[arg(long, value_name = "FILE", env = "TENON_TLS_CA")]
    tls_ca: Option<PathBuf>,
}

impl HealthArgs {
    pub fn remote(&self) -> Result<Remote> {
        let authority = self.tls_ca.as_deref().filter(|_| self.url.starts_with("https:"));
        Remote::new(&self.url, read_authority(authority)?.as_deref(), None)
    }
}
