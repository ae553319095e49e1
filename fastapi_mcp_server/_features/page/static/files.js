// The field for a file: typed text, a picked file, or the id of an upload.

import { button, fill, h, iconButton } from "./dom.js";
import { attributesOf, textArea } from "./inputs.js";
import { fromBase64, toBase64 } from "./json.js";
import { fileEncoding } from "./schema.js";

const MAX_SHOWN = 2000; // Characters. A text area that holds a large file makes the page slow.
const UPLOAD_ID = /^upload:[0-9a-f]{32}$/;
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** Sends the text or the file in the encoding that the schema names. `context.upload(file)` resolves to an id. */
export function file(schema, context) {
  const encoding = fileEncoding(schema);
  const upload = encoding === "base64" && context.upload;
  const attributes = { ...attributesOf(schema, context), placeholder: "Type its text, or choose a file" };
  const input = textArea({ ...attributes, oninput: () => upload && UPLOAD_ID.test(input.value) && write(input.value) });
  const picker = h("input", { type: "file", "aria-label": `A file for ${context.name}`, onchange: pick });
  const remove = iconButton("close", `Remove the file for ${context.name}`, () => (keep(), changed(), input.focus()));
  const send = button(".small", sendByLink, "Upload by link");
  const notice = h("p.notice", { role: "alert" });
  const node = h(".stack", h(".row", input, remove), h(".row", picker, send), notice);
  const changed = () => node.dispatchEvent(new Event("input", { bubbles: true }));
  let content; // What is sent in place of typed text. A text area would change a file's line endings.

  function keep(value, label = "") {
    content = value;
    input.value = label;
    input.readOnly = value !== undefined;
    remove.hidden = !input.readOnly;
    send.hidden = notice.hidden = true;
    picker.value = "";
    picker.setCustomValidity("");
  }

  function encode(bytes, name, type) {
    if (encoding === "binary") return utf8.decode(bytes);
    if (encoding === "base64url") return toBase64(bytes).replaceAll("+", "-").replaceAll("/", "_");
    // An exposed route's upload says in its description that it takes a data URL, with the file's type and name.
    const header = `data:${type.split(";")[0]};name=${encodeURIComponent(name)};base64,`;
    return (/\bdata:\S+;name=/.test(context.description) ? header : "") + toBase64(bytes);
  }

  const encodeText = (text) => encode(new TextEncoder().encode(text), `${context.name}.txt`, "text/plain");

  /** A value is shown as text if typing that text gives the same value. */
  function write(value) {
    if (typeof value !== "string") return keep();
    if (UPLOAD_ID.test(value)) return keep(value, value);
    const text = value.length <= MAX_SHOWN && (encoding === "binary" ? value : decodeText(value));
    keep(undefined, text || "");
    if (!text || encodeText(input.value) !== value) keep(value, `A file (${count(value.length, "character")} in JSON)`);
  }

  /** Holds the call back until `work` has ended. Its result is dropped if the field has been given something else. */
  async function whileBusy(work, then) {
    const [picked] = picker.files;
    picker.setCustomValidity("The file is not ready yet.");
    const outcome = await work(picked).catch((error) => error);
    if (picker.files[0] !== picked) return;
    picker.setCustomValidity("");
    then(outcome, picked);
    if (outcome instanceof Error) fill(notice, outcome.message).hidden = false;
    changed();
  }

  async function readFile(picked) {
    const bytes = new Uint8Array(await picked.arrayBuffer());
    try {
      return encode(bytes, picked.name, picked.type);
    } catch (error) {
      if (encoding !== "binary") throw error;
      throw new Error(`${picked.name} is not UTF-8 text, and \`bytes\` takes only that. Declare pydantic.Base64Bytes.`);
    }
  }

  function pick() {
    if (!picker.files.length) return (keep(), changed());
    whileBusy(readFile, (value, picked) => {
      if (value instanceof Error) return keep();
      [content, input.value] = [value, `${picked.name} (${count(picked.size, "byte")})`];
      [input.readOnly, remove.hidden, send.hidden, notice.hidden] = [true, false, !upload, true];
    });
  }

  function sendByLink() {
    send.hidden = true;
    remove.focus();
    whileBusy(upload, (id, picked) =>
      id instanceof Error ? (send.hidden = false) : keep(id, `${picked.name} (${id})`),
    );
  }

  keep();
  return { node, input, read: () => content ?? (input.value ? encodeText(input.value) : undefined), write };
}

function decodeText(value) {
  try {
    return utf8.decode(fromBase64(value.split(",").pop().replaceAll("-", "+").replaceAll("_", "/")));
  } catch {
    return "";
  }
}
