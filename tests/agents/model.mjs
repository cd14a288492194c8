// A model for Codex and opencode, which makes the tool calls that it is told to. It prints its port. Then, for each
// turn, it prints the last tool result that the client showed it, and reads a line: `{tool, arguments}`, or `{}` to
// end the conversation. The tool `shell` is the client's own.
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";

const orders = createInterface({ input: process.stdin }).on("close", () => process.exit())[Symbol.asyncIterator]();
let calls = 0;

async function next(shown) {
  const text = Array.isArray(shown) ? shown.map((part) => part.text).join("\n") : shown;
  console.log(JSON.stringify(text ?? null));
  return { ...JSON.parse((await orders.next()).value), id: `call_${++calls}` };
}

// Codex offers a server's tools in one of three ways, by model: to a script, after a search, or at once.
async function responses({ input, tools = [] }) {
  const last = input.at(-1);
  const script = input.some((item) => item.type === "additional_tools");
  const offered = [...tools, ...input.flatMap((item) => (item.type === "tool_search_output" ? item.tools : []))];
  const server = offered.find((tool) => tool.name?.includes("sshledger"));
  if (!script && !server && last.type !== "tool_search_output") {
    const search = { query: "sshledger", limit: 50 };
    return { type: "tool_search_call", call_id: "search", execution: "client", arguments: search };
  }
  const shown = input.findLast((item) => item.type.endsWith("_call_output"))?.output;
  const running = /Script running with cell ID (\w+)/.exec(JSON.stringify(shown) ?? "");
  if (running) {
    const wait = JSON.stringify({ cell_id: running[1] });
    return { type: "function_call", call_id: `call_${++calls}`, name: "wait", arguments: wait };
  }
  const order = await next(shown);
  if (!order.tool) {
    return { type: "message", role: "assistant", content: [{ type: "output_text", text: "finished" }] };
  }
  const isShell = order.tool === "shell";
  const given = JSON.stringify(isShell ? { cmd: order.arguments.command } : order.arguments);
  if (script) {
    const name = isShell ? "exec_command" : `mcp__sshledger__${order.tool}`;
    return { type: "custom_tool_call", call_id: order.id, name: "exec", input: `text(await tools.${name}(${given}))` };
  }
  const tool = isShell ? { name: "exec_command" } : { namespace: server?.name, name: order.tool };
  return { type: "function_call", call_id: order.id, ...tool, arguments: given };
}

async function chat({ messages, tools }) {
  // Without tools, opencode is asking for a title.
  const order = tools ? await next(messages.findLast((message) => message.role === "tool")?.content) : {};
  if (!order.tool) {
    return { delta: { role: "assistant", content: "finished" }, finish_reason: "stop" };
  }
  const name = order.tool === "shell" ? "bash" : `sshledger_${order.tool}`;
  const call = { index: 0, id: order.id, function: { name, arguments: JSON.stringify(order.arguments) } };
  return { delta: { role: "assistant", tool_calls: [call] }, finish_reason: "tool_calls" };
}

const server = createServer(async (request, response) => {
  let events;
  if (request.url === "/v1/responses") {
    const item = await responses(await json(request));
    events = [{ type: "response.output_item.done", item }, { type: "response.completed", response: { id: "mock" } }];
  } else if (request.url === "/v1/chat/completions") {
    events = [{ choices: [{ index: 0, ...(await chat(await json(request))) }] }];
  } else {
    return response.writeHead(404).end();
  }
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
