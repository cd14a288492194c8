//! `access`.

use sshledger_admin::requests::inquiries;
use sshledger_replay::query::access::{AccessRow, Right};

use super::{
    Context,
    filter::Hosts,
    output,
    output::{Csv, or_blank},
};

#[derive(clap::Args)]
pub struct ListAccess {
    #[command(flatten)]
    csv: Csv,
    #[command(flatten)]
    hosts: Hosts,
}

impl ListAccess {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let rows = door.list(inquiries::Access(self.hosts.filter()?))?;
        let titles = ["CONNECTION", "WHO", "THROUGH", "OWNER", "ACCOUNT", "FROM", "UNTIL", "MAY"];
        out.listing(self.csv, &rows, "No one had access.", titles, |row: &AccessRow| {
            let Right { through, who, owner, account, may } = row.right.clone();
            let (from, until) = (output::time(row.from), or_blank(row.until.map(output::time)));
            (
                row.gateway.clone(),
                [row.connection.clone(), who, through, or_blank(owner), or_blank(account), from, until, may],
            )
        })
    }
}
