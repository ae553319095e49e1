// Results. Markup is shown as its source, and media only through elements that run no script.

import { badge, button, h, link, prose, tabs } from "./dom.js";
import { asText, codeView, isObject, jsonView, pretty, tryParse } from "./json.js";

const TABLE = { rows: 500, columns: 12, shortCell: 20 };

/** `read(uri)` gives the view that reads a linked resource. */
export function resultView(result, read) {
  if (result.messages) return messagesView(result.messages, read);
  if (result.contents)
    return h(
      ".stack",
      result.contents.map((contents) => resourceView(contents)),
    );
  const { structuredContent: structured, content = [] } = result;
  const value = isObject(structured) && Object.keys(structured).join() === "result" ? structured.result : structured;
  const mirrors = structured === undefined ? [] : [pretty(structured), pretty(value)];
  const blocks = content.filter((block) => block.type !== "text" || !mirrors.includes(pretty(tryParse(block.text))));
  if (!blocks.length && structured === undefined) return h("p.muted", "The call succeeded, and returned nothing.");
  return h(
    ".stack",
    blocks.map((block) => blockView(block, read)),
    structured !== undefined && dataView(structured, value),
  );
}

export function messagesView(messages, read) {
  return h(
    ".stack",
    messages.map(({ role, content }) =>
      h(
        ".turn",
        badge(role),
        [content].flat().map((block) => blockView(block, read)),
      ),
    ),
  );
}

function blockView(block, read) {
  if (block.type === "text") return textView(block.text);
  if (block.type === "image" || block.type === "audio") return mediaView(block.data, block.mimeType, block.type);
  if (block.type === "resource") return resourceView(block.resource);
  if (block.type !== "resource_link") return jsonView(block);
  const open = button(
    ".small",
    () => {
      const view = read(block.uri);
      actions.replaceWith(view);
      view.focus();
    },
    "Read it",
  );
  const actions = h(".actions", open);
  return h(
    ".turn",
    badge("link", "resource"),
    h("strong", block.title ?? block.name),
    link(block.uri, h("code", block.uri)),
    prose(block.description),
    read && actions,
  );
}

function textView(text, plain = h("p.text", text)) {
  const value = /^\s*[[{]/.test(text) ? tryParse(text) : undefined;
  return value === undefined ? plain : dataView(value);
}

/** `drawText(text)` replaces the usual view of a text. */
export function resourceView({ uri, mimeType, text, blob }, drawText) {
  drawText ||= () => textView(text, codeView(text));
  return h(
    ".stack",
    h(".signature", h("code", uri), h("span.type", mimeType)),
    text === undefined ? mediaView(blob, mimeType, uri.split("/").pop()) : drawText(text),
  );
}

function mediaView(data, mimeType = "", name) {
  const [, kind] = mimeType.match(/^(image|audio)\/[\w.+-]+(;[\w =;.-]*)?$/) ?? [];
  const src = `data:${mimeType};base64,${data}`;
  const bytes = Math.floor((data.replace(/=+$/, "").length * 3) / 4);
  const download = h(
    "a",
    { href: `data:application/octet-stream;base64,${data}`, download: name || "file" },
    "Download",
  );
  return h(
    "figure",
    kind === "image" && h("img", { src, alt: `The returned ${mimeType}` }),
    kind === "audio" && h("audio", { src, controls: true }),
    h("figcaption", mimeType && `${mimeType} · `, `${bytes.toLocaleString("en")} bytes · `, download),
  );
}

export function dataView(data, rows = data) {
  const isTable = Array.isArray(rows) && rows.length > 0 && rows.length <= TABLE.rows && rows.every(isObject);
  const columns = isTable ? [...new Set(rows.flatMap(Object.keys))] : [];
  if (!columns.length || columns.length > TABLE.columns) return jsonView(data);
  const cell = (row, name) => {
    const value = Object.hasOwn(row, name) ? row[name] : undefined;
    const text = asText(value) ?? "";
    return h(value == null ? "td.muted" : text.length > TABLE.shortCell ? "td.long" : "td", text);
  };
  const table = h(
    "table",
    h(
      "thead",
      h(
        "tr",
        columns.map((name) => h("th", { scope: "col" }, name)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          columns.map((name) => cell(row, name)),
        ),
      ),
    ),
  );
  const views = tabs("View of the data", { Table: h(".table", { tabindex: 0 }, table), JSON: jsonView(data) });
  const count = h("span.muted", rows.length === 1 ? "1 row" : `${rows.length} rows`);
  return h(".stack", h(".bar", count, views.list), views.bodies);
}
