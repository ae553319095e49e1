// With `McpRouter(tool_search=True)`, most tools are not listed. The page finds them with the tools that a model uses.

import { toolItem } from "./catalog.js";
import { tryParse } from "./json.js";
import { Failure } from "./wire.js";

const OWN_TOOLS = ["search_tools", "describe_tool", "call_read_only_tool", "call_tool", "call_destructive_tool"];
const MAX_RESULTS = 25; // The most that `search_tools` returns.

export const hasToolSearch = (items) =>
  OWN_TOOLS.every((name) => items.some(({ kind, label }) => kind === "tool" && label === name));

/** Items for the sidebar, best first. They lack a schema until `describeTool` is called. */
export async function searchTools(client, query) {
  const { tools } = await callTool(client, "search_tools", { query, limit: MAX_RESULTS });
  return tools.map(({ name }) => toolItem({ name }));
}

export const describeTool = async (client, name) =>
  toolItem(await callTool(client, "describe_tool", { name, schemas: true }));

async function callTool(client, name, values) {
  const { isError, structuredContent, content } = await client.request("tools/call", { name, arguments: values });
  if (isError) throw new Failure(content[0].text);
  return structuredContent ?? tryParse(content[0].text); // Revisions before 2025-06-18 have only the text.
}
