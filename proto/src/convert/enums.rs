//! Enums on the wire.

use tenon_model::{
    BadRows, Codec, Direction, Failure, Format, How, JobId, JobState, Mode, Multiple, Result, Role, Side, Strategy,
};

use crate::v1;

/// A plain value that travels as an enum of the protos.
pub trait WireEnum: Copy + PartialEq + 'static {
    /// Each value with its number on the wire.
    const NUMBERS: &[(Self, i32)];
    /// What 0 stands for.
    const UNSPECIFIED: Self;

    fn to_wire(self) -> i32 {
        Self::NUMBERS.iter().find(|(value, _)| *value == self).map_or(0, |(_, number)| *number)
    }

    /// An unknown number is refused, since taking the default for it would quietly run another job.
    fn from_wire(number: i32) -> Result<Self> {
        let known = Self::NUMBERS.iter().find(|(_, other)| *other == number).map(|(value, _)| *value);
        known
            .or((number == 0).then_some(Self::UNSPECIFIED))
            .ok_or_else(|| Failure::usage(format!("the enum value {number} is unknown to this version")))
    }
}

macro_rules! wire_enum {
    ($plain:ty as $wire:ident, $unspecified:expr, { $($name:ident = $value:expr),+ $(,)? }) => {
        impl WireEnum for $plain {
            const NUMBERS: &[(Self, i32)] = &[$(($value, v1::$wire::$name as i32)),+];
            const UNSPECIFIED: Self = $unspecified;
        }
    };
}

wire_enum!(How as How, How::Inner, {
    Inner = How::Inner, Left = How::Left, Right = How::Right, Full = How::Full, Semi = How::Semi, Anti = How::Anti,
});
wire_enum!(Multiple as Multiple, Multiple::All, { All = Multiple::All, First = Multiple::First, Last = Multiple::Last });
wire_enum!(Option<Strategy> as Strategy, None, { Broadcast = Some(Strategy::Broadcast), Shuffle = Some(Strategy::Shuffle) });
wire_enum!(Option<Format> as Format, None, {
    Csv = Some(Format::Csv), Tsv = Some(Format::Tsv), Hive = Some(Format::Hive),
    Jsonl = Some(Format::JsonLines), Parquet = Some(Format::Parquet),
});
wire_enum!(BadRows as BadRows, BadRows::Error, { Error = BadRows::Error, Skip = BadRows::Skip, Pad = BadRows::Pad });
wire_enum!(Mode as Mode, Mode::Run, { Run = Mode::Run, DryRun = Mode::DryRun, Explain = Mode::Explain });
wire_enum!(JobState as JobState, JobState::Running, {
    Running = JobState::Running, Succeeded = JobState::Succeeded, Failed = JobState::Failed,
    Cancelled = JobState::Cancelled,
});
wire_enum!(Direction as Direction, Direction::Backward, {
    Backward = Direction::Backward, Forward = Direction::Forward, Nearest = Direction::Nearest,
});
wire_enum!(Option<Codec> as Codec, None, {
    None = Some(Codec::None), Snappy = Some(Codec::Snappy), Gzip = Some(Codec::Gzip), Zstd = Some(Codec::Zstd),
    Lz4 = Some(Codec::Lz4), Brotli = Some(Codec::Brotli), Bzip2 = Some(Codec::Bzip2),
});

impl v1::DownloadRequest {
    pub fn new(job: JobId, role: Role, as_parts: bool) -> Self {
        let (role, table) = match role {
            Role::Intermediate(_) => unreachable!("intermediate records are no output of a job"),
            Role::Rows => (v1::OutputRole::Rows, 0),
            Role::Unmatched(0, Side::Left) => (v1::OutputRole::Unmatched, 0),
            Role::Unmatched(join, Side::Left) => (v1::OutputRole::IncomingUnmatched, join + 1),
            Role::Unmatched(join, Side::Right) => (v1::OutputRole::Unmatched, join + 1),
            Role::Rejects(None) => (v1::OutputRole::Rejects, 0),
            Role::Rejects(Some(table)) => (v1::OutputRole::TableRejects, table),
        };
        v1::DownloadRequest { job_id: job.0, role: role.into(), as_parts, table: table as u32 }
    }

    pub fn plain_role(&self) -> Result<Role> {
        let (table, join) = (self.table as usize, self.table.saturating_sub(1) as usize);
        Ok(match v1::OutputRole::try_from(self.role).map_err(Failure::usage)? {
            v1::OutputRole::Unspecified | v1::OutputRole::Rows => Role::Rows,
            v1::OutputRole::Unmatched if table > 0 => Role::Unmatched(join, Side::Right),
            v1::OutputRole::Unmatched | v1::OutputRole::IncomingUnmatched => Role::Unmatched(join, Side::Left),
            v1::OutputRole::Rejects => Role::Rejects(None),
            v1::OutputRole::TableRejects => Role::Rejects(Some(table)),
        })
    }
}
