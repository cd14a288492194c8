//! `export`.

use std::{
    io,
    io::{BufWriter, Write},
};

use sshledger_admin::requests::inquiries;
use sshledger_events::ExportFormat;
use sshledger_replay::{Filter, query::export::ExportOrder};

use super::{Context, filter::Period};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Export {
    /// ocsf, cef or jsonl
    #[arg(long, default_value = "ocsf")]
    format: ExportFormat,
    #[command(flatten)]
    period: Period,
    /// Include the chunks of recorded output
    #[arg(long)]
    with_output: bool,
}

impl Export {
    pub(super) fn run(self, Context { door, .. }: &Context) -> anyhow::Result<()> {
        let Filter { since, until, .. } = self.period.filter()?;
        let order = ExportOrder { format: self.format, since, until, output: self.with_output };
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
        door.lines(inquiries::Export(order), |line| out.write_all(line).and_then(|()| out.write_all(b"\n")))?;
        Ok(out.flush()?)
    }
}
