//! The reading options. In a join each also has a `--left-…` and a `--right-…` form.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use tenon_model::{BadRows, Format, Input, ReadOptions, Result, TableSpec};

use super::values::one_of;

pub const FORMATS: &[(&str, Format)] = &[
    ("csv", Format::Csv),
    ("tsv", Format::Tsv),
    ("hive", Format::Hive),
    ("jsonl", Format::JsonLines),
    ("parquet", Format::Parquet),
];
const BAD_ROWS: &[(&str, BadRows)] = &[("error", BadRows::Error), ("skip", BadRows::Skip), ("pad", BadRows::Pad)];

pub struct ReadingArgs<const SIDED: bool>(ArgMatches);

fn definitions(prefix: &str) -> Vec<Arg> {
    let named = |name: &str| Arg::new(format!("{prefix}{name}")).long(format!("{prefix}{name}"));
    let value = |name: &str, value: &'static str, help: &'static str| named(name).value_name(value).help(help);
    let flag = |name: &str, help: &'static str| named(name).action(ArgAction::SetTrue).help(help);
    vec![
        value("format", "FORMAT", "[default: by extension]").value_parser(one_of(FORMATS)),
        value("delimiter", "TEXT", "Any text, or tab, \\t, \\x01 [default: found among , tab ; | \\x01]")
            .short(prefix.is_empty().then_some('d')),
        flag("header", "The first row holds names [default: if the key is given by name]"),
        flag("no-header", "The first row is data").conflicts_with(format!("{prefix}header")),
        value("columns", "A,B,C", "Names for a table without a header").value_delimiter(','),
        value("quote", "CHAR|none", "The quote character [default: \"]"),
        value(
            "escape",
            "CHAR",
            "With '\\', \\, is a literal comma; the same goes for a quote, a line end and the escape itself",
        ),
        value(
            "escape-sequences",
            "ACTION",
            "With --escape '\\': whether \\n is a line break and \\N null [default: if the file is a dump]",
        )
        .value_parser(one_of(&[("decode", true), ("keep", false)])),
        flag(
            "trailing-delimiters",
            "Let rows end in any number of spare delimiters [default: only if all rows do alike]",
        ),
        value("null", "TEXT", "A further spelling of null, wherever a value is used or typed; may be repeated")
            .action(ArgAction::Append)
            .allow_negative_numbers(true),
        value(
            "types",
            "COLUMN=TYPE",
            "Read text columns as types: 'qty=int64,rate=decimal(9,2),day=date'; may be repeated",
        )
        .action(ArgAction::Append),
        value("encoding", "LABEL", "Such as windows-1252 or gbk [default: UTF-8, or what a byte order mark says]"),
        value("skip-lines", "N", "Lines above the header or the first row").value_parser(value_parser!(u64)),
        value("where", "CONDITION", "Read only the rows that meet it: 'number(qty)>=10', 'ship<due'; may be repeated")
            .action(ArgAction::Append),
        value("bad-rows", "ACTION", "What to do with a malformed row [default: error]").value_parser(one_of(BAD_ROWS)),
        value("rejects", "FILE", "Write skipped rows here, with file, line and reason"),
    ]
}

impl<const SIDED: bool> Args for ReadingArgs<SIDED> {
    fn augment_args(command: Command) -> Command {
        let sided = ["left-", "right-"].into_iter().filter(|_| SIDED).flat_map(definitions).map(|arg| arg.hide(true));
        let heading = if SIDED { "Reading (each also as --left-… and --right-…)" } else { "Reading" };
        command.next_help_heading(heading).args(definitions("")).args(sided)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const SIDED: bool> FromArgMatches for ReadingArgs<SIDED> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(ReadingArgs(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

impl<const SIDED: bool> ReadingArgs<SIDED> {
    /// A table with the options that start with `prefix` where given, and otherwise the common ones.
    pub fn table(&self, prefix: &str, paths: &[String]) -> TableSpec {
        let said = |prefix: &str| {
            [("header", true), ("no-header", false)]
                .into_iter()
                .find(|(name, _)| self.0.get_flag(&format!("{prefix}{name}")))
        };
        let reading = ReadOptions {
            types: self.common_and_own(prefix, "types"),
            format: self.all(prefix, "format").pop(),
            delimiter: self.all(prefix, "delimiter").pop(),
            header: said(prefix).or_else(|| said("")).map(|(_, header)| header),
            columns: self.all(prefix, "columns"),
            quote: self.all(prefix, "quote").pop(),
            escape: self.all(prefix, "escape").pop(),
            nulls: self.all(prefix, "null"),
            encoding: self.all(prefix, "encoding").pop(),
            skip_lines: self.all(prefix, "skip-lines").pop().unwrap_or(0),
            bad_rows: self.all(prefix, "bad-rows").pop().unwrap_or_default(),
            escape_sequences: self.all(prefix, "escape-sequences").pop(),
            trailing_delimiters: [prefix, ""]
                .iter()
                .any(|prefix| self.0.get_flag(&format!("{prefix}trailing-delimiters"))),
        };
        let filters = self.common_and_own(prefix, "where");
        TableSpec { inputs: paths.iter().cloned().map(Input::Path).collect(), reading, filters, ..TableSpec::default() }
    }

    /// For the options that add up, where others replace each other.
    fn common_and_own(&self, prefix: &str, name: &str) -> Vec<String> {
        let common: Vec<String> = self.all("", name);
        let own = self.all::<String>(prefix, name).into_iter().filter(|own| !common.contains(own));
        common.iter().cloned().chain(own).collect()
    }

    pub fn rejects(&self, prefix: &str) -> Option<String> {
        self.0.get_one(&format!("{prefix}rejects")).cloned()
    }

    fn all<T: Clone + Send + Sync + 'static>(&self, prefix: &str, name: &str) -> Vec<T> {
        self.0
            .get_many(&format!("{prefix}{name}"))
            .or_else(|| self.0.get_many(name))
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }
}
