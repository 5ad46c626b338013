//! What people read: the progress bar, the plan and the report.

use std::fmt::Write as _;
use std::io::{ErrorKind, IsTerminal, Write};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use tenon::Observer;
use tenon_model::{
    Cannot, Counts, Failure, JobId, Mode, Place, Progress, Report, Result, counted, grouped, printable, stage_tree,
};

/// A job that ends sooner than this shows no bar.
const BAR_DELAY: Duration = Duration::from_millis(300);
const BAR_STEPS: f64 = 1000.0;

/// Writes to standard output. A reader that has left is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.cannot("write", "standard output"),
    }
}

/// Writes whole lines to standard error.
pub fn note(text: &str) {
    if !text.is_empty() {
        let _ = writeln!(std::io::stderr(), "{}", text.trim_end());
    }
}

pub struct ProgressLine {
    wanted: bool,
    since: Instant,
    bar: Option<ProgressBar>,
    activity: String,
}

impl ProgressLine {
    pub fn new(wanted: bool) -> Self {
        ProgressLine { wanted, since: Instant::now(), bar: None, activity: String::new() }
    }

    pub fn clear(&mut self) {
        self.bar.take().inspect(|bar| bar.finish_and_clear());
    }
}

impl Observer for ProgressLine {
    fn show(&mut self, progress: &Progress) {
        let is_new = self.activity != progress.activity;
        self.activity.clone_from(&progress.activity);
        if !self.wanted || progress.activity.is_empty() {
            return self.clear();
        }
        if !std::io::stderr().is_terminal() {
            // A log should say why nothing is happening.
            if is_new && progress.activity == Progress::WAITING_FOR_WORKERS {
                note(&progress.activity);
            }
        } else if self.since.elapsed() > BAR_DELAY {
            let style =
                ProgressStyle::with_template("{bar:30} {percent:>3}% {wide_msg}").expect("the template is valid");
            let bar = self.bar.get_or_insert_with(|| ProgressBar::new(BAR_STEPS as u64).with_style(style));
            bar.set_message(printable(&progress.activity));
            bar.set_position((progress.fraction * BAR_STEPS) as u64);
        }
    }

    fn replayed(&mut self, job: JobId) {
        self.clear();
        note(&format!(
            "warning: this is a replay of job {job}, which has the same request id; nothing is run again, even if its inputs have changed"
        ));
    }
}

pub fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    plain_table(header, rows).trim_fmt() + "\n"
}

fn plain_table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table
}

fn lines<'a>(prefix: &str, lines: impl IntoIterator<Item = &'a String>) -> String {
    lines.into_iter().map(|line| format!("{prefix}{}\n", printable(line))).collect()
}

pub fn plan(report: &Report) -> String {
    decisions(report) + &lines("", &stage_tree(&report.stages))
}

/// What was found in the inputs, and what the planner has chosen.
fn decisions(report: &Report) -> String {
    lines("", &report.inputs) + &lines("plan: ", &report.plan)
}

/// The table of counts and what goes with it. Empty if no row has been read.
pub fn counts(report: &Report) -> String {
    if report.tables.iter().all(|table| table.counts == Counts::default()) {
        return String::new();
    }
    let any_filtered = report.tables.iter().any(|table| table.counts.filtered > 0);
    let shown = Counts::NAMES.len() - usize::from(!any_filtered);
    let rows = report.labelled_counts().map(|(label, counts)| {
        std::iter::once(printable(&label)).chain(counts.in_order().map(grouped).into_iter().take(shown)).collect()
    });
    let mut table = plain_table(&[&[""], &Counts::NAMES[..shown]].concat(), rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let mut text = table.trim_fmt() + "\n";
    for hot in &report.hottest_keys {
        let _ = writeln!(text, "hot key: {} gives {}", printable(&hot.key), counted(hot.rows, "row"));
    }
    for (name, total) in &report.counters {
        let _ = writeln!(text, "counter: {} = {total}", printable(name));
    }
    text + &lines("hint: ", &report.hints)
}

/// The report after a run, which if it has `succeeded` closes with what was written.
pub fn report(report: &Report, succeeded: Option<(Mode, Duration)>) -> String {
    let mut text = decisions(report);
    if succeeded.is_some() || report.tables.iter().all(|table| table.counts.read > 0 && table.counts.balance()) {
        text += &counts(report);
    }
    if let Some((mode, took)) = succeeded {
        let verb = if mode == Mode::DryRun { "would be written" } else { "written" };
        let _ = write!(text, "{} {verb} ({:.2} s", counted(report.rows_written, "row"), took.as_secs_f64());
        for (how, bytes) in report.io.moved() {
            if bytes > 0 {
                let _ = write!(text, ", {} {how}", ByteSize(bytes));
            }
        }
        if report.task_retries > 0 {
            let _ = write!(text, ", {} run again", counted(report.task_retries, "task"));
        }
        text += ")";
    }
    text
}

pub fn warn_of_skipped_rows(report: &Report) {
    for table in report.tables.iter().filter(|table| table.counts.rejected > 0) {
        note(&format!(
            "warning: skipped {}",
            counted(table.counts.rejected, &format!("bad {} row", printable(&table.label)))
        ));
    }
}

pub fn report_json(report: &Report, failure: Option<&Failure>) -> Value {
    let mut json = json!(report);
    if let Some(failure) = failure {
        let places = failure.places.iter().filter_map(|place| match place {
            Place::Line { file, line } => Some(json!({"file": file, "line": line})),
            Place::Row { file, row } => Some(json!({"file": file, "row": row})),
            Place::Offset { .. } | Place::Value { .. } => None,
        });
        json["error"] = json!({"message": failure.to_string(), "exit_code": failure.exit_code(), "places": places.collect::<Value>()});
    }
    json
}
