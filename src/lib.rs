//! Runs a Tenon job on this machine or on a cluster. The `tenon` command is one front end to this library.
//!
//! ```
//! use std::sync::Arc;
//!
//! use tenon::model::{Input, JobSpec, JoinOptions, JoinSpec, Operation, Output, Role, TableSpec};
//! use tenon::{Resources, Session, Store, Target, TempFolder};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let folder = tempfile::tempdir()?;
//! let path = |name: &str| folder.path().join(name).display().to_string();
//! std::fs::write(path("orders.csv"), "id,item\n1,tea\n2,jam\n")?;
//! std::fs::write(path("people.csv"), "id,name\n2,Ada\n")?;
//!
//! let table = |name| TableSpec { inputs: vec![Input::Path(path(name))], ..TableSpec::default() };
//! let mut join = JoinSpec::default();
//! join.keys.on = "id".into();
//! let mut spec = JobSpec {
//!     tables: vec![table("orders.csv"), table("people.csv")],
//!     operation: Operation::Join(JoinOptions { joins: vec![join], ..JoinOptions::default() }),
//!     outputs: [(Role::Rows, Output::Path(path("out.csv")))].into(),
//!     ..JobSpec::default()
//! };
//!
//! let temp = Arc::new(TempFolder::new(folder.path().into()));
//! let store = Store::unconfined();
//! let resources = Resources { store, temp: temp.clone(), threads: 2, memory_limit: 1 << 30, runs_programs: false };
//! let mut session = Session::unattended(temp);
//! tenon::run(&mut spec, Target::Local(resources), &mut session).await?;
//!
//! assert_eq!(session.status.report.rows_written, 1);
//! assert_eq!(std::fs::read_to_string(path("out.csv"))?, "id,item,name\n2,jam,Ada\n");
//! # Ok(())
//! # }
//! ```

mod client;
pub mod files;
mod local;
mod remote;
mod run;
mod session;

pub use tenon_model as model;
pub use tenon_planner::find_tables;
pub use tenon_storage::{Store, TempFolder};
pub use tenon_worker::Resources;

pub use self::client::Client;
pub use self::remote::{Submission, request_json};
pub use self::run::{Target, run};
pub use self::session::{Interrupts, Observer, Session};
