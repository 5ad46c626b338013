//! The reading options, each of which also has a `--left-…` and a `--right-…` form.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use tenon_model::{BadRows, Format, ReadOptions, Side, Sides};

use super::one_of;

pub const FORMATS: &[(&str, Format)] = &[("csv", Format::Csv), ("tsv", Format::Tsv), ("hive", Format::Hive)];
const BAD_ROWS: &[(&str, BadRows)] = &[("error", BadRows::Error), ("skip", BadRows::Skip), ("pad", BadRows::Pad)];

pub struct ReadingArgs {
    pub options: Sides<ReadOptions>,
    pub own_rejects: Sides<Option<String>>,
    pub rejects: Option<String>,
}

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
        value("escape", "CHAR", "Makes a following quote, delimiter or line end plain text"),
        value("null", "TEXT", "A further spelling of null in keys; may be repeated")
            .action(ArgAction::Append)
            .allow_negative_numbers(true),
        value("encoding", "LABEL", "Such as windows-1252 or gbk [default: UTF-8, or what a byte order mark says]"),
        value("skip-lines", "N", "Lines above the header or the first row").value_parser(value_parser!(u64)),
        value("bad-rows", "ACTION", "What to do with a malformed row [default: error]").value_parser(one_of(BAD_ROWS)),
        value("rejects", "FILE", "Write skipped rows here, with file, line and reason"),
    ]
}

impl Args for ReadingArgs {
    fn augment_args(command: Command) -> Command {
        let sided = ["left-", "right-"].into_iter().flat_map(definitions).map(|arg| arg.hide(true));
        command.next_help_heading("Reading (each also as --left-… and --right-…)").args(definitions("")).args(sided)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// The options of one side: its own where given, and otherwise the common ones.
struct SideMatches<'a>(&'a ArgMatches, Side);

impl SideMatches<'_> {
    fn all<T: Clone + Send + Sync + 'static>(&self, name: &str) -> Vec<T> {
        let own = self.0.get_many(&format!("{}-{name}", self.1));
        own.or_else(|| self.0.get_many(name)).into_iter().flatten().cloned().collect()
    }

    fn one<T: Clone + Send + Sync + 'static>(&self, name: &str) -> Option<T> {
        self.all(name).pop()
    }

    fn header(&self) -> Option<bool> {
        let said = |prefix: &str| {
            [("header", true), ("no-header", false)]
                .into_iter()
                .find(|(name, _)| self.0.get_flag(&format!("{prefix}{name}")))
        };
        said(&format!("{}-", self.1)).or_else(|| said("")).map(|(_, header)| header)
    }
}

impl FromArgMatches for ReadingArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let options = Sides::from_fn(|side| {
            let given = SideMatches(matches, side);
            ReadOptions {
                format: given.one("format"),
                delimiter: given.one("delimiter"),
                header: given.header(),
                columns: given.all("columns"),
                quote: given.one("quote"),
                escape: given.one("escape"),
                nulls: given.all("null"),
                encoding: given.one("encoding"),
                skip_lines: given.one("skip-lines").unwrap_or(0),
                bad_rows: given.one("bad-rows").unwrap_or_default(),
            }
        });
        let own_rejects = Sides::from_fn(|side| matches.get_one(&format!("{side}-rejects")).cloned());
        Ok(ReadingArgs { options, own_rejects, rejects: matches.get_one("rejects").cloned() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
