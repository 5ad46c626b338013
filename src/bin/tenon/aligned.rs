//! Shows a job's rows as an aligned table, when they go to a terminal.

use std::io::{IsTerminal, PipeReader, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::thread::JoinHandle;

use comfy_table::{CellAlignment, ColumnConstraint, Table, Width, presets};
use tenon_model::{Cannot, Format, JobSpec, Mode, Operation, Output, Result, Role, WriteOptions, printable};

/// Rows are aligned a page at a time, so that any number of them can be shown. Columns never get narrower.
const PAGE_ROWS: usize = 1000;

/// The job writes CSV into a pipe, and a thread shows what comes out of it.
pub struct AlignedRows {
    pipe: PipeWriter,
    printer: JoinHandle<std::io::Result<()>>,
}

impl AlignedRows {
    /// Takes over the rows of `spec` if they go to a terminal and no option says how to write them.
    pub fn take_from(spec: &mut JobSpec) -> Result<Option<AlignedRows>> {
        let has_reducer = matches!(&spec.operation, Operation::Group(group) if group.reducer.is_some());
        let is_plain = WriteOptions { overwrite: false, ..spec.writing.clone() } == WriteOptions::default();
        let goes_to_terminal = spec.outputs[&Role::Rows].name() == "-" && std::io::stdout().is_terminal();
        if spec.mode != Mode::Run || has_reducer || !is_plain || !goes_to_terminal {
            return Ok(None);
        }
        let (rows, pipe) = std::io::pipe().cannot("write", "standard output")?;
        spec.outputs.insert(Role::Rows, Output::Path(format!("/dev/fd/{}", pipe.as_raw_fd())));
        spec.writing.format = Some(Format::Csv);
        Ok(Some(AlignedRows { pipe, printer: std::thread::spawn(|| print_pages(rows)) }))
    }

    /// Waits for the last page. The job's own end of the pipe must be closed by now.
    pub fn finish(self) -> Result<()> {
        drop(self.pipe);
        self.printer.join().expect("the printer does not panic").cannot("write", "standard output")
    }
}

fn print_pages(rows: PipeReader) -> std::io::Result<()> {
    let mut records = csv::ReaderBuilder::new().has_headers(false).from_reader(rows).into_byte_records().peekable();
    let mut widths: Vec<u16> = Vec::new();
    while records.peek().is_some() {
        let mut page: Vec<Vec<String>> = Vec::new();
        for record in records.by_ref().take(PAGE_ROWS) {
            page.push(record?.iter().map(|cell| printable(&String::from_utf8_lossy(cell))).collect());
        }
        let mut table = Table::new();
        table.load_style(presets::NOTHING).add_rows(&page);
        widths.resize(page[0].len(), 0);
        let needed = table.column_max_content_widths();
        for (index, column) in table.column_iter_mut().enumerate() {
            widths[index] = widths[index].max(needed[index]);
            column.set_padding((0, 2));
            column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(widths[index].saturating_add(2))));
            // The first row may be the header.
            if page[1..].iter().all(|row| row[index].is_empty() || row[index].parse::<f64>().is_ok()) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        writeln!(std::io::stdout(), "{}", table.trim_fmt())?;
    }
    Ok(())
}
