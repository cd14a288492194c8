//! How the commands that act as an agent find their gateway.

use sshledger_engine::DEFAULT_ADDRESS;
use sshledger_events::WorkSessionId;
use sshledger_mcp::client::Link;

use super::Usage;

#[derive(clap::Args)]
pub struct AsAgent {
    /// Where the gateway listens
    #[arg(long, env = "SSHLEDGER_URL", default_value_t = format!("http://{DEFAULT_ADDRESS}"))]
    pub(super) url: String,
    /// The work session of the calls that name none
    #[arg(long, env = "SSHLEDGER_WORK_SESSION", value_name = "ID")]
    work_session: Option<String>,
}

impl AsAgent {
    pub(super) fn link(&self) -> anyhow::Result<Link> {
        let url = self.url.trim().parse::<reqwest::Url>().ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Usage(format!("SSHLEDGER_URL must be a URL such as http://{DEFAULT_ADDRESS}")))?;
        let token = std::env::var("SSHLEDGER_TOKEN").ok().filter(|token| !token.trim().is_empty());
        let token = token.ok_or_else(|| Usage("SSHLEDGER_TOKEN is not set. Put the agent's token in it".into()))?;
        let work_session = self.work_session.as_deref().map(str::trim).filter(|id| !id.is_empty());
        let work_session = work_session.map(str::parse::<WorkSessionId>).transpose();
        let work_session =
            work_session.map_err(|error| Usage(format!("SSHLEDGER_WORK_SESSION is no work session: {error}")))?;
        Ok(Link::new(&url, token.into(), work_session.map(|id| id.to_string()))?)
    }

    pub(super) fn bridge(&self) -> anyhow::Result<()> {
        let link = self.link()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(sshledger_mcp::bridge::run(link))?)
    }
}
