//! Runs a partition through a user's program, in the manner of Hadoop Streaming.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tenon_model::{
    Cannot, CellFormat, Failure, FailureKind, MAX_RECORD_BYTES, NULL_PART, Result, TaskMetrics, printable,
};
use tenon_scalar::{Buffer, Value, key_parts, write_key_part_as_text};

use super::sorter::Sorter;
use crate::output::writer::Writer;
use crate::sequencer::BatchNumber;

/// The input number and the row's fields, each behind a tab, and the line end.
const LINE_FIELD: usize = 2;
const PIPE_BYTES: usize = 64 << 10;
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(20);
const LAST_WORDS: usize = 10;
const MAX_LOG_LINE: u64 = 2000;
const SECRET_VARIABLES: [&str; 2] = ["TENON_", "AWS_"];

/// The data goes to the program's standard input only, and never into its command line.
pub fn through(
    command: &str,
    sorted: &mut Sorter,
    writer: &mut Writer,
    metrics: &mut TaskMetrics,
    batch_number: &BatchNumber,
) -> Result<()> {
    let harmless = std::env::vars_os().filter(|(name, _)| {
        !SECRET_VARIABLES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    });
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).env_clear().envs(harmless).process_group(0);
    let mut child = shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .cannot("start", "the reducer")?;
    let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three are piped")
    };
    let (group, span) = (Pid::from_child(&child), tracing::Span::current());
    let kill = move || _ = kill_process_group(group, Signal::KILL);

    let (status, fed, copied, last_words) = std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(CANCEL_POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let _ = batch_number.check_while_waiting().inspect_err(|_| kill());
            }
        });
        let feeder = scope.spawn(move || feed(sorted, stdin, batch_number).inspect_err(|_| kill()));
        let listener = scope.spawn(move || span.in_scope(|| listen(stderr, metrics, batch_number)));
        let copied = copy_lines(stdout, writer, batch_number).inspect_err(|_| kill());
        let [fed, last_words] = [feeder.join().map(|fed| fed.map(|()| String::new())), listener.join().map(Ok)]
            .map(|joined| joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        (child.wait(), fed, copied, last_words)
    });
    batch_number.check().and(fed).and(copied)?;
    match status.cannot("wait for", "the reducer")? {
        status if status.success() => Ok(()),
        status => Err(Failure::new(FailureKind::Program, format!("the reducer failed ({status}){}", last_words?))),
    }
}

fn feed(sorted: &mut Sorter, mut stdin: ChildStdin, batch_number: &BatchNumber) -> Result<()> {
    let (mut lines, mut text) = (Buffer::default(), Buffer::default());
    loop {
        let record = sorted.next()?;
        if let Some(record) = record {
            for part in key_parts(record.field(0)) {
                if part != [NULL_PART] {
                    text.clear();
                    write_key_part_as_text(part, &mut text);
                    Value::Text(text[..].into()).write(&CellFormat::Escaped, &mut lines);
                }
                lines.push(b'\t');
            }
            lines.append(record.padded(LINE_FIELD));
        }
        if record.is_none() || lines.len() >= PIPE_BYTES {
            match stdin.write_all(&lines) {
                // The program may have stopped reading on purpose. Its exit status says whether it has succeeded.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                written if record.is_none() || written.is_err() => return written.cannot("write to", "the reducer"),
                _ => lines.clear(),
            }
            batch_number.check()?;
        }
    }
}

fn copy_lines(mut stdout: ChildStdout, writer: &mut Writer, batch_number: &BatchNumber) -> Result<()> {
    let mut text = Buffer::default();
    loop {
        let start = text.len();
        let count = stdout.read(text.append_room(PIPE_BYTES)).cannot("read from", "the reducer")?;
        text.truncate(start + count);
        batch_number.check()?;
        if count == 0 {
            text.extend(if start > 0 { b"\n" } else { b"" });
            return writer.write_lines(&text, batch_number);
        }
        if let Some(last) = memchr::memrchr(b'\n', &text[start..]).map(|offset| start + offset) {
            writer.write_lines(&text[..=last], batch_number)?;
            text.copy_within(last + 1.., 0);
            text.truncate(start + count - last - 1);
        } else if text.len() > MAX_RECORD_BYTES {
            return Err(Failure::data(format!(
                "the reducer printed a line of over {} MiB, the limit for a record",
                MAX_RECORD_BYTES >> 20
            )));
        }
    }
}

/// Logs what the program says, adds up its counters, and returns its last lines for an error message.
fn listen(stderr: ChildStderr, metrics: &mut TaskMetrics, batch_number: &BatchNumber) -> String {
    let (mut stderr, mut bytes, mut last_words) = (BufReader::new(stderr), Vec::new(), VecDeque::new());
    while (&mut stderr).take(MAX_LOG_LINE).read_until(b'\n', &mut bytes).is_ok_and(|count| count > 0) {
        // As in Hadoop, any line on standard error counts as progress, so a slow program can show that it is not stuck.
        let _ = batch_number.check();
        let line = printable(String::from_utf8_lossy(&std::mem::take(&mut bytes)).trim_end());
        let counter = line.strip_prefix("reporter:counter:").and_then(|counter| counter.rsplit_once(','));
        if let Some((name, Ok(amount))) = counter.map(|(name, amount)| (name, amount.trim().parse())) {
            metrics.count(name.replacen(',', ".", 1), amount);
            continue;
        }
        tracing::info!("reducer: {line}");
        last_words.push_back(line);
        last_words.drain(..last_words.len().saturating_sub(LAST_WORDS));
    }
    if last_words.is_empty() { String::new() } else { format!(": {}", Vec::from(last_words).join(" | ")) }
}
