//! How each MCP client is told of the gateway, and kept from going round it.

use serde_json::{Value, json};
use sshledger_ledger::Secret;

use crate::operator::AgentView;

pub const CLIENTS: [&str; 5] = ["claude-code", "codex", "cursor", "gemini", "vscode"];
/// What the usual clients pass on to a model without cutting it themselves.
pub const CLIENT_OUTPUT_LIMIT: u64 = 24 * 1024;

/// For an agent whose token is new.
pub fn registration_of(agent: &AgentView) -> String {
    let (client, url) = (agent.client.as_deref(), agent.url.as_str());
    let token = agent.token.as_ref().map_or("", Secret::expose);
    let bearer = format!("Bearer {token}");
    let headers = json!({"Authorization": bearer});
    let in_file = |file: &str, content: Value| format!("In {file}:\n\n  {content}");
    let (register, fence) = match client {
        Some("claude-code") => (
            format!("Register it with:\n\n  claude mcp add --scope user --transport http sshledger '{}' --header 'Authorization: {bearer}'", url.replace('\'', "%27")),
            in_file("~/.claude/settings.json", json!({"permissions": {"deny": ["Bash(ssh *)", "Bash(scp *)", "Bash(sshledger *)"]}})),
        ),
        Some("codex") => (
            format!("In ~/.codex/config.toml:\n\n  [mcp_servers.sshledger]\n  url = \"{url}\"\n  http_headers = {{ Authorization = \"{bearer}\" }}"),
            "In ~/.codex/rules/default.rules:\n\n  prefix_rule(pattern = [[\"ssh\", \"scp\", \"sshledger\"]], decision = \"forbidden\")".into(),
        ),
        Some("cursor") => (
            in_file("~/.cursor/mcp.json", json!({"mcpServers": {"sshledger": {"url": url, "headers": headers}}})),
            in_file("~/.cursor/cli-config.json, which holds for Cursor's CLI and not its editor", json!({"permissions": {"deny": ["Shell(ssh)", "Shell(scp)", "Shell(sshledger)"]}})),
        ),
        Some("gemini") => (
            in_file("~/.gemini/settings.json", json!({"mcpServers": {"sshledger": {"type": "http", "url": url, "headers": headers}}})),
            "In ~/.gemini/policies/sshledger.toml:\n\n  [[rule]]\n  toolName = \"run_shell_command\"\n  commandPrefix = [\"ssh\", \"scp\", \"sshledger\"]\n  decision = \"deny\"\n  priority = 500".into(),
        ),
        Some("vscode") => (
            in_file("your user profile's mcp.json", json!({"servers": {"sshledger": {"type": "http", "url": url, "headers": headers}}})),
            in_file("settings.json, which makes VS Code ask you each time", json!({"chat.tools.terminal.autoApprove": {"ssh": false, "scp": false, "sshledger": false}})),
        ),
        _ => (
            format!(
                "Over HTTP, the client sends `Authorization: Bearer <token>` to {url}\n\
                 Over stdio, it runs `sshledger mcp` with SSHLEDGER_URL={url} and SSHLEDGER_TOKEN=<token>"
            ),
            String::new(),
        ),
    };
    let advice = "An agent with a shell as this OS user can run ssh itself, or stop the gateway.\nDeny it `ssh` and `sshledger`.";
    format!("{register}\n\n{advice} {fence}").trim_end().to_owned()
}
