//! What a coordinator must not forget: its jobs, their scratch folders, the winners of their tasks, and commits.
//!
//! Requests, results and commits are kept in formats that outlast a release (protobuf and JSON). The rest only
//! saves work: it is in the task model's own format, and another build of Tenon does that work again.

use std::fs::{DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tenon_model::{Cannot, Failure, JobId, JobStatus, Result, Upload, Work};
use tenon_proto::{pack, unpack, v1};

use crate::commit::Commit;
use crate::dispatcher::messages::Accepted;

const FORMAT_VERSION: i64 = 1;
const SCHEMA: &str = "
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, request BLOB NOT NULL, status BLOB, commit_plan TEXT, ended INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE folders (job INTEGER REFERENCES jobs ON DELETE CASCADE, purpose TEXT, path TEXT NOT NULL, PRIMARY KEY (job, purpose));
    CREATE TABLE uploads (job INTEGER REFERENCES jobs ON DELETE CASCADE, path TEXT NOT NULL, id TEXT NOT NULL);
    CREATE TABLE memos (job INTEGER REFERENCES jobs ON DELETE CASCADE, name TEXT, version TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (job, name));
    CREATE TABLE stages (job INTEGER REFERENCES jobs ON DELETE CASCADE, stage INTEGER, fingerprint BLOB NOT NULL, PRIMARY KEY (job, stage));
    CREATE TABLE winners (
        job INTEGER, stage INTEGER, task INTEGER, outcome BLOB NOT NULL, PRIMARY KEY (job, stage, task),
        FOREIGN KEY (job, stage) REFERENCES stages ON DELETE CASCADE
    );";

pub struct Journal {
    database: Mutex<Connection>,
    /// It is on disk, so that a successor can resume its jobs.
    pub is_durable: bool,
    /// Identifies the layout of the task model, here and on the wire.
    pub build: &'static str,
}

/// A job as the journal has it.
pub struct JournalEntry {
    pub id: JobId,
    pub request: v1::SubmitJobRequest,
    /// How it has ended, or will have once its commit is carried out.
    pub status: Option<JobStatus>,
    pub commit: Option<Commit>,
    pub ended: bool,
    pub folders: Vec<(String, PathBuf)>,
    pub uploads: Vec<Upload>,
}

impl Journal {
    /// Without a folder, the journal lasts as long as the process.
    pub fn open(folder: Option<&Path>, build: &'static str) -> Result<Journal> {
        let Some(folder) = folder else {
            return Self::prepare(Connection::open_in_memory(), false, build).map_err(unusable);
        };
        let path = create_private_file(folder).cannot("use the state folder", folder.display())?;
        let journal =
            Self::prepare(Connection::open(path), true, build).map_err(|error| match error.sqlite_error_code() {
                Some(ErrorCode::DatabaseBusy) => {
                    Failure::io(format!("another coordinator is using the state in {}", folder.display()))
                }
                _ => unusable(error),
            })?;
        match journal.with(|database| database.pragma_query_value(None, "user_version", |row| row.get(0)))? {
            FORMAT_VERSION => Ok(journal),
            other => Err(Failure::io(format!(
                "the state in {} has format {other}, from a later Tenon; upgrade this one",
                folder.display()
            ))),
        }
    }

    fn prepare(
        database: rusqlite::Result<Connection>,
        is_durable: bool,
        build: &'static str,
    ) -> rusqlite::Result<Journal> {
        let database = database?;
        database.busy_timeout(std::time::Duration::from_secs(1))?;
        // The exclusive lock, which the first write takes for good, keeps a second coordinator out.
        database.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
        database.execute_batch("PRAGMA journal_size_limit = 4194304; PRAGMA foreign_keys = ON; BEGIN EXCLUSIVE")?;
        if database.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? == 0 {
            database.execute_batch(&format!("{SCHEMA} PRAGMA user_version = {FORMAT_VERSION}"))?;
        }
        database.execute_batch("COMMIT")?;
        Ok(Journal { database: Mutex::new(database), is_durable, build })
    }

    /// Runs `statements` as one transaction.
    fn with<T>(&self, statements: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut database = self.database.lock();
        let transaction = database.transaction().map_err(unusable)?;
        statements(&transaction).and_then(|value| transaction.commit().map(|()| value)).map_err(unusable)
    }

    fn execute(&self, statement: &str, values: impl Params) -> Result<()> {
        self.with(|database| database.execute(statement, values).map(drop))
    }

    pub fn load(&self) -> Result<Vec<JournalEntry>> {
        type Row = (i64, Vec<u8>, Option<Vec<u8>>, Option<String>, bool);
        let rows: Vec<Row> = self.with(|database| {
            database
                .prepare("SELECT id, request, status, commit_plan, ended FROM jobs ORDER BY id")?
                .query_map([], |row| row.try_into())?
                .collect()
        })?;
        let entries = rows.into_iter().map(|(id, request, status, commit, ended)| {
            let folders = self.with(|database| {
                let mut query = database.prepare_cached("SELECT purpose, path FROM folders WHERE job = ?")?;
                query.query_map([id], |row| Ok((row.get(0)?, row.get::<_, String>(1)?.into())))?.collect()
            })?;
            let uploads = self.with(|database| {
                let mut query = database.prepare_cached("SELECT path, id FROM uploads WHERE job = ?")?;
                query
                    .query_map([id], |row| Ok(Upload { path: row.get(0)?, id: row.get(1)?, tags: Vec::new() }))?
                    .collect()
            })?;
            Ok(JournalEntry {
                uploads,
                id: JobId(id as u64),
                request: Message::decode(request.as_slice()).map_err(unusable)?,
                status: status
                    .map(|bytes| v1::Job::decode(bytes.as_slice()).map_err(unusable)?.try_into())
                    .transpose()?,
                commit: commit.map(|json| serde_json::from_str(&json)).transpose().map_err(unusable)?,
                ended,
                folders,
            })
        });
        entries.collect()
    }

    pub fn add_job(&self, job: JobId, request: &v1::SubmitJobRequest) -> Result<()> {
        self.execute("INSERT INTO jobs (id, request) VALUES (?, ?)", params![key(job), request.encode_to_vec()])
    }

    pub fn add_folder(&self, job: JobId, purpose: &str, path: &Path) -> Result<()> {
        self.execute("REPLACE INTO folders VALUES (?, ?, ?)", params![key(job), purpose, path.to_string_lossy()])
    }

    pub fn add_upload(&self, job: JobId, upload: &Upload) -> Result<()> {
        self.execute("INSERT INTO uploads VALUES (?, ?, ?)", params![key(job), upload.path, upload.id])
    }

    /// The value that `find` first gave for this job.
    pub fn remember<T: Serialize + DeserializeOwned>(
        &self,
        job: JobId,
        name: &str,
        find: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let query = "SELECT value FROM memos WHERE job = ? AND name = ? AND version = ?";
        let known: Option<Vec<u8>> = self.with(|database| {
            database.query_row(query, params![key(job), name, self.build], |row| row.get(0)).optional()
        })?;
        if let Some(value) = known.and_then(|bytes| unpack(&bytes).ok()) {
            return Ok(value);
        }
        let value = find()?;
        self.execute("REPLACE INTO memos VALUES (?, ?, ?, ?)", params![key(job), name, self.build, &pack(&value)[..]])?;
        Ok(value)
    }

    /// The winners of a stage from before a restart. If its tasks were not these, it and all later ones start anew.
    pub fn open_stage(&self, job: JobId, stage: usize, tasks: &[Arc<Work>]) -> Result<Vec<Accepted>> {
        if !self.is_durable {
            return Ok(Vec::new());
        }
        let mut hasher = blake3::Hasher::new();
        // Tasks share their plan, which can be large, and differ in what they read.
        hasher.update(self.build.as_bytes()).update(&pack(&tasks.first()));
        tasks.iter().for_each(|work| _ = hasher.update(&pack(&(work.splits(), work.shuffle_reads()))));
        let (fingerprint, place) = (hasher.finalize(), params![key(job), stage as i64]);
        let outcomes: Vec<Vec<u8>> = self.with(|database| {
            let known: Option<Vec<u8>> = database
                .query_row("SELECT fingerprint FROM stages WHERE job = ? AND stage = ?", place, |row| row.get(0))
                .optional()?;
            if known.as_deref() != Some(fingerprint.as_bytes()) {
                database.execute("DELETE FROM stages WHERE job = ? AND stage >= ?", place)?;
                database.execute(
                    "INSERT INTO stages VALUES (?, ?, ?)",
                    params![key(job), stage as i64, fingerprint.as_bytes()],
                )?;
            }
            database
                .prepare_cached("SELECT outcome FROM winners WHERE job = ? AND stage = ? ORDER BY task")?
                .query_map(place, |row| row.get(0))?
                .collect()
        })?;
        outcomes.iter().map(|bytes| unpack(bytes).map_err(|status| unusable(status.message()))).collect()
    }

    pub fn add_winners(&self, job: JobId, stage: usize, winners: &[Accepted]) -> Result<()> {
        if winners.is_empty() || !self.is_durable {
            return Ok(());
        }
        self.with(|database| {
            let mut insert = database.prepare_cached("INSERT INTO winners VALUES (?, ?, ?, ?)")?;
            winners.iter().try_for_each(|accepted| {
                insert
                    .execute(params![key(job), stage as i64, accepted.winner.index as i64, &pack(accepted)[..]])
                    .map(drop)
            })
        })
    }

    pub fn begin_commit(&self, status: &JobStatus, commit: &Commit) -> Result<()> {
        let (plan, encoded) =
            (serde_json::to_string(commit).map_err(unusable)?, v1::Job::from(status.clone()).encode_to_vec());
        self.execute("UPDATE jobs SET status = ?, commit_plan = ? WHERE id = ?", params![encoded, plan, key(status.id)])
    }

    /// Also drops the jobs that have fallen out of the history.
    pub fn end_job(&self, status: &JobStatus, forgotten: &[JobId]) -> Result<()> {
        let job = key(status.id);
        self.with(|database| {
            database.execute(
                "UPDATE jobs SET status = ?, ended = 1 WHERE id = ?",
                params![v1::Job::from(status.clone()).encode_to_vec(), job],
            )?;
            for table in ["stages", "memos", "uploads"] {
                database.execute(&format!("DELETE FROM {table} WHERE job = ?"), [job])?;
            }
            forgotten
                .iter()
                .try_for_each(|&old| database.execute("DELETE FROM jobs WHERE id = ?", [key(old)]).map(drop))
        })
    }
}

/// The journal holds paths, commands and keys from the data. SQLite gives new files beside it the same permissions.
fn create_private_file(folder: &Path) -> std::io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let path = folder.join("journal.sqlite");
    File::options().append(true).create(true).mode(0o600).open(&path)?;
    for existing in [path.clone(), folder.join("journal.sqlite-wal")].iter().filter(|file| file.exists()) {
        if let Err(error) = std::fs::set_permissions(existing, Permissions::from_mode(0o600)) {
            tracing::warn!(%error, "cannot make {} private", existing.display());
        }
    }
    Ok(path)
}

fn key(job: JobId) -> i64 {
    job.0 as i64
}

fn unusable(cause: impl std::fmt::Display) -> Failure {
    Failure::io(format!("cannot use the journal: {cause}"))
}
