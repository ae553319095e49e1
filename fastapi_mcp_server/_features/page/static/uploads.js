// Sending a file as a model's user does: through a link from `create_upload_link`.

import { Failure } from "./wire.js";

export const UPLOAD_TOOL = "create_upload_link";

/** Resolves to the id that stands for the file in an argument. */
export async function upload(client, file) {
  const { url, id, max_bytes: most } = await client.callTool(UPLOAD_TOOL, {});
  if (file.size > most) throw new Failure(`A link takes ${most.toLocaleString("en")} bytes (Limits.max_upload_bytes).`);
  // The link has the server's public address. The page may reach only its own origin.
  const address = client.url.replace(/\/$/, "") + url.slice(url.lastIndexOf("/_uploads/")) + encodeURIComponent(file.name);
  const response = await fetch(address, { method: "PUT", body: file, redirect: "error" });
  if (!response.ok) throw new Failure(`The upload failed with HTTP ${response.status}. ${await response.text()}`);
  return id;
}
