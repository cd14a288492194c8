//! How each MCP client is told of the gateway, and kept from going round it.

use serde_json::{Value, json};
use sshledger_events::Tool;
use sshledger_ledger::Secret;

use crate::operator::AgentView;

pub const CLIENTS: [&str; 6] = ["claude-code", "codex", "cursor", "gemini", "opencode", "vscode"];
/// A little more than the longest `await_call`. When Codex gives up on a call, its command is stopped.
const CODEX_TIMEOUT_SEC: u64 = 3700;
/// What Codex allows a result with its own models. With others it allows a quarter, and only a tool's own setting,
/// unlike a general one, can be added to the end of its file.
const CODEX_RESULT_TOKENS: u64 = 10_000;
const TOOLS_WITH_OUTPUT: [Tool; 10] = [
    Tool::Exec,
    Tool::ExecOutput,
    Tool::AwaitCall,
    Tool::CancelCall,
    Tool::ReadFile,
    Tool::ListDir,
    Tool::JobLogs,
    Tool::ExecuteCommand,
    Tool::ExecuteCommandMultiServer,
    Tool::ExecuteFile,
];

/// How much output the client passes on to a model without cutting it itself.
pub fn output_limit_of(client: &str) -> u64 {
    // Codex shows its own models a result twice: as text, and as structured content.
    if client == "codex" { 10 * 1024 } else { 24 * 1024 }
}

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
            codex_config(url, &bearer),
            // Codex does not start if this line is indented.
            "In ~/.codex/rules/default.rules:\n\nprefix_rule(pattern = [[\"ssh\", \"scp\", \"sshledger\"]], decision = \"forbidden\")".into(),
        ),
        Some("cursor") => (
            in_file("~/.cursor/mcp.json", json!({"mcpServers": {"sshledger": {"url": url, "headers": headers}}})),
            in_file("~/.cursor/cli-config.json, which holds for Cursor's CLI and not its editor", json!({"permissions": {"deny": ["Shell(ssh)", "Shell(scp)", "Shell(sshledger)"]}})),
        ),
        Some("gemini") => (
            in_file("~/.gemini/settings.json", json!({"mcpServers": {"sshledger": {"type": "http", "url": url, "headers": headers}}})),
            "In ~/.gemini/policies/sshledger.toml:\n\n  [[rule]]\n  toolName = \"run_shell_command\"\n  commandPrefix = [\"ssh\", \"scp\", \"sshledger\"]\n  decision = \"deny\"\n  priority = 500".into(),
        ),
        Some("opencode") => (
            in_file("~/.config/opencode/opencode.json", json!({
                "mcp": {"sshledger": {"type": "remote", "url": url, "headers": headers, "oauth": false}},
                "permission": {"bash": {"ssh *": "deny", "scp *": "deny", "sshledger *": "deny"}},
            })),
            "The `permission` above does that.".into(),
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
    let door = "For ssh, scp, rsync, git and Ansible through the gateway, run `sshledger ssh-config` as the agent,\nwith its token in SSHLEDGER_TOKEN.";
    let advice = "An agent with a shell as this OS user can use your own SSH keys, or stop the gateway.\nUnless it has an account of its own, deny it `ssh` and `sshledger`.";
    format!("{register}\n\n{door}\n\n{advice} {fence}").trim_end().to_owned()
}

/// The gateway asks for approval itself, and `codex exec` refuses a tool that needs Codex's.
fn codex_config(url: &str, bearer: &str) -> String {
    let limit = |tool: Tool| format!("\n  tools.{}.output_token_limit = {CODEX_RESULT_TOKENS}", tool.name());
    format!(
        "In ~/.codex/config.toml:\n\n  [mcp_servers.sshledger]\n  url = \"{url}\"\n  \
         http_headers = {{ Authorization = \"{bearer}\" }}\n  default_tools_approval_mode = \"approve\"\n  \
         tool_timeout_sec = {CODEX_TIMEOUT_SEC}{}",
        TOOLS_WITH_OUTPUT.map(limit).concat()
    )
}
