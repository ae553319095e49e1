// With tool search, most tools are not listed. The page finds them with the tools that a model uses.

import { toolItem } from "./catalog.js";

const OWN_TOOLS = ["search_tools", "describe_tool", "call_read_only_tool", "call_tool", "call_destructive_tool"];
const MAX_RESULTS = 25; // The most that `search_tools` returns.

export const hasToolSearch = (items) =>
  OWN_TOOLS.every((name) => items.some(({ kind, label }) => kind === "tool" && label === name));

/** Items for the sidebar, best first. They lack a schema until `describeTool` is called. */
export async function searchTools(client, query) {
  const { tools } = await client.callTool("search_tools", { query, limit: MAX_RESULTS });
  return tools.map(({ name, read_only: readOnlyHint, destructive: destructiveHint }) =>
    toolItem({ name, annotations: { readOnlyHint, destructiveHint } }),
  );
}

export const describeTool = async (client, name) =>
  toolItem(await client.callTool("describe_tool", { name, schemas: true }));
