// A result over `max_result_chars` comes as a message for the model. The page reads it in parts, with `read_result`.

import { dataView } from "./content.js";
import { button, fill, h } from "./dom.js";
import { codeView, isObject, tryParse } from "./json.js";
import { problemView } from "./problems.js";

const MESSAGE = /^.* over the limit of [\d,]+\.\n.* read_result\(result_id="([^"]+)"(?:, path=("(?:[^"\\]|\\.)*"))?\)\.\n/;
const SKIPPED = /^(.*) Read it with path=(['"])(.*)\2\.$/s;
const number = (value) => value.toLocaleString("en");

/** Null unless the result is such a message. */
export function largeResultView({ content }, client, authorize) {
  const message = content?.[0]?.text ?? "";
  const [, id, mainPath = '""'] = message.match(MESSAGE) ?? [];
  if (!id) return null;

  // `earlier` has the offsets of the parts before this one, because parts differ in length.
  let shown = { path: tryParse(mainPath), contains: "", offset: 0, earlier: [] };
  let nextOffset;
  let lastRead = 0;
  const from = (changes) => read({ ...shown, offset: 0, earlier: [], ...changes });
  const open = (path) => from({ path, contains: (filter.value = "") });
  const step = (offset, earlier) => read({ ...shown, offset, earlier });
  const onPrevious = () => shown.earlier.length && step(shown.earlier.at(-1), shown.earlier.slice(0, -1));
  const onNext = () => nextOffset && step(nextOffset, [...shown.earlier, shown.offset]);
  const [previous, next] = [button(".small", onPrevious, "Previous"), button(".small", onNext, "Next")];
  const filter = h("input", { type: "search", maxlength: 200, "aria-label": "Text to find", placeholder: "Text to find" });
  const onsubmit = (event) => (event.preventDefault(), from({ contains: filter.value }));
  const [crumbs, range, body] = [h(".actions"), h("span.muted", { "aria-live": "polite" }), h(".stack")];
  const original = h("details", h("summary", "What a model gets"), codeView(message));

  async function read(wanted) {
    const thisRead = ++lastRead;
    const { path, contains, offset } = wanted;
    body.ariaBusy = "true";
    const part = await client.callTool("read_result", { result_id: id, path, contains, offset }).catch((error) => error);
    if (thisRead !== lastRead) return;
    body.ariaBusy = null;
    if (part instanceof Error) {
      original.open = true; // It has the first part.
      const again = button(".small", () => read(wanted), "Try again");
      return fill(body, problemView(part, authorize), again);
    }
    [shown, nextOffset] = [wanted, part.next_offset];
    [previous.ariaDisabled, next.ariaDisabled] = [!shown.earlier.length, !nextOffset];
    fill(crumbs, pathView(path, open));
    fill(range, rangeOf(part, wanted));
    fill(body, partView(part, contains, open));
  }

  read(shown);
  return h(
    ".stack",
    h("p.muted", message.split("\n")[0]),
    crumbs,
    h("form.row", { onsubmit }, filter, h("button", "Find")),
    h(".bar", range, h(".pager", previous, next)),
    body,
    original,
  );
}

/** A button for each level above the path, where the rest of the result is. */
function pathView(path, open) {
  const steps = path.split("/");
  if (steps.length === 1) return null;
  return steps.map((name, index) => {
    const label = index ? `/${name}` : "Whole result";
    if (index === steps.length - 1) return h("code", label);
    return button(".small", () => open(steps.slice(0, index + 1).join("/")), label);
  });
}

function rangeOf({ value, total, next_offset: end = total }, { offset, contains }) {
  if (!total) return contains && "Nothing matches.";
  const noun = contains ? "Matches" : Array.isArray(value) ? "Items" : isObject(value) ? "Keys" : "Characters";
  return `${noun} ${number(offset + 1)}–${number(end)} of ${number(total)}`;
}

function partView({ value, total, note }, contains, open) {
  const [, why, , path] = note?.match(SKIPPED) ?? [];
  if (path) return [h("p.text", why), button(".small", () => open(unescapePython(path)), "Open it")];
  if (total === 0) return null;
  return typeof value === "string" ? codeView(value) : dataView(value, contains ? Object.values(value) : value);
}

const unescapePython = (text) =>
  text.replace(/\\(x..|u.{4}|U.{8}|.)/g, (_, code) =>
    code.length > 1 ? String.fromCodePoint(parseInt(code.slice(1), 16)) : ({ n: "\n", r: "\r", t: "\t" }[code] ?? code),
  );
