// The controls for single values. Each sends what was typed: none rounds, trims or re-encodes it.

import { fill, h, uniqueId } from "./dom.js";
import { asText, isNumber, isObject, parse, pretty, same, tryParse } from "./json.js";
import { takenFor, whyNot } from "./variants.js";

// Not the input types `email` and `number`, which change or refuse what is typed.
const INPUT_TYPES = { date: "date", password: "password" };
const INPUT_MODES = { email: "email", uri: "url" };
const SAMPLES = { "date-time": "2026-01-31T09:30:00Z", time: "09:30:00", duration: "PT1H30M", uri: "https://…" };
const SUGGEST_DELAY = 150; // Milliseconds.

export function attributesOf(schema, { required }) {
  const example = schema.examples?.length ? `e.g. ${asText(schema.examples[0])}` : SAMPLES[schema.format];
  const placeholder = schema.default == null ? example : asText(schema.default);
  return { required, placeholder, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
}

function typed(input, convert, node = input) {
  const read = () => (input.value === "" ? undefined : convert(input.value));
  return { node, input, read, write: (value) => (input.value = value == null ? "" : asText(value)) };
}

/** Text that is no JSON number, such as `1,5`, is sent as a string for the server to judge. */
export function number(schema, context) {
  // A phone's decimal keypad has no minus sign.
  const isUnsigned = Number(asText(schema.minimum ?? schema.exclusiveMinimum)) >= 0;
  const input = h("input", { ...attributesOf(schema, context), inputmode: isUnsigned && "decimal" });
  return typed(input, (value) => (isNumber(tryParse(value)) ? parse(value) : value));
}

export function text(schema, context) {
  const attributes = { ...attributesOf(schema, context), inputmode: INPUT_MODES[schema.format] };
  if (context.suggest) return suggesting(textArea(attributes), (value) => context.suggest(context.name, value));
  if (context.isCode) return typed(h("textarea.json", attributes), String);
  if (Object.hasOwn(INPUT_TYPES, schema.format))
    return typed(h("input", { ...attributes, type: INPUT_TYPES[schema.format] }), String);
  if (!context.titles || typeof schema.default !== "string") return typed(textArea(attributes), String);
  // A question's field starts with its default in it, so a blank one means no text.
  const input = textArea({ ...attributes, placeholder: null });
  return { ...typed(input, String), read: () => input.value };
}

/** A text area holds line breaks, which Shift+Enter types. Otherwise it acts as a one-line field. */
export function textArea(attributes) {
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  }
  return h("textarea.line", { ...attributes, rows: 1, onkeydown });
}

/** A list below the text area, because a `datalist` works only with a field that drops line breaks. */
function suggesting(input, suggest) {
  const list = h(".suggestions", { role: "listbox", id: uniqueId(), "aria-label": "Suggestions" });
  let timer, active;

  function show(values) {
    const option = (value) => h("div", { role: "option", id: uniqueId(), onclick: () => choose(value) }, value);
    fill(list, values.filter((value) => value !== input.value).map(option));
    list.hidden = !list.firstChild;
    input.ariaExpanded = !list.hidden;
    activate(null);
  }

  function activate(option) {
    active = option;
    for (const other of list.children) other.ariaSelected = other === option;
    input.setAttribute("aria-activedescendant", option?.id ?? "");
    option?.scrollIntoView({ block: "nearest" });
  }

  function choose(value) {
    input.value = value;
    input.dispatchEvent(new Event("input", { bubbles: true }));
    close();
  }

  function close() {
    clearTimeout(timer);
    timer = null;
    show([]);
  }

  function refresh() {
    clearTimeout(timer);
    activate(null);
    const own = (timer = setTimeout(async () => {
      const values = await suggest(input.value);
      if (timer === own) show(values);
    }, SUGGEST_DELAY));
  }

  function onkeydown(event) {
    if (event.key === "Escape" || (event.key === "Enter" && !active)) return close();
    if (list.hidden || event.isComposing) return;
    if (event.key === "ArrowDown") activate(active?.nextSibling ?? list.firstChild);
    else if (event.key === "ArrowUp" && active) activate(active.previousSibling);
    else if (event.key === "Enter") choose(active.textContent);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  const node = h(".suggesting", input, list);
  input.role = "combobox";
  input.setAttribute("aria-controls", list.id);
  for (const type of ["focus", "input"]) input.addEventListener(type, refresh);
  input.addEventListener("blur", close);
  node.addEventListener("keydown", onkeydown, { capture: true });
  list.addEventListener("mousedown", (event) => event.preventDefault()); // The field keeps the focus.
  show([]);
  return typed(input, String, node);
}

/**
 * Holds the call back, and says why, while a union's value would arrive as another variant than `chosen()`.
 * `control` has the `node`, in which `menu` chooses, and `read()`. Returns it with the check.
 */
export function checked(control, menu, variants, chosen, root) {
  const notice = h("p.notice", { role: "alert", hidden: true });
  const node = h(".stack", control.node, notice);

  function read() {
    const value = control.read();
    menu.setCustomValidity("");
    // A field that still needs its value holds the call back by itself.
    const reason = chosen() && !node.querySelector(":invalid") ? whyNot(chosen(), variants, value, root) : "";
    menu.setCustomValidity(reason);
    if (notice.textContent !== reason) fill(notice, reason).hidden = !reason;
    return value;
  }

  for (const type of ["input", "click"]) node.addEventListener(type, read);
  return { ...control, node, read, write: (value) => (control.write(value), read()) };
}

/** One field for a union such as `str | int`. Its menu of types follows the text, until a type is chosen there. */
export function scalarUnion(variants, schema, context) {
  const input = textArea({ ...attributesOf(schema, context), oninput: () => isChosen || follow() });
  const menu = h(
    "select.variant",
    { "aria-label": "Type", oninput: () => (isChosen = true) },
    variants.map(({ name }) => h("option", name)),
  );
  const chosen = () => variants[menu.selectedIndex];
  const choose = (variant) => {
    menu.selectedIndex = Math.max(variants.indexOf(variant ?? variants.find(({ type }) => type === "string")), 0);
  };
  let isChosen = false;

  function follow() {
    const value = tryParse(input.value);
    const variant = takenFor(variants, value, context.root);
    const isOwnType =
      variant && variant.type !== "string" && (variant.type === "boolean") === (typeof value === "boolean");
    choose(
      isOwnType && typeof value !== "string" ? variant : takenFor(variants, input.value || undefined, context.root),
    );
  }

  const convert = (value) => (chosen().type === "string" ? value : (tryParse(value) ?? value));
  const control = typed(input, convert, h(".row", input, menu));

  function write(value) {
    control.write(value);
    choose(takenFor(variants, value, context.root));
    isChosen = value !== undefined;
  }

  return checked({ ...control, write }, menu, variants, chosen, context.root);
}

export function select(choices, schema, { required }) {
  const fallback = schema.default == null ? "Not set" : `Default (${asText(schema.default)})`;
  const input = h(
    "select",
    { required },
    h("option", { value: "" }, required ? "Choose…" : fallback),
    choices.map(({ title }, index) => h("option", { value: String(index) }, title)),
  );

  function write(given) {
    const isOnlyChoice = given === undefined && required && choices.length === 1;
    input.selectedIndex = isOnlyChoice ? 1 : choices.findIndex(({ value }) => same(value, given)) + 1;
  }

  write(undefined);
  return { node: input, input, read: () => choices[input.selectedIndex - 1]?.value, write };
}

export function checkbox() {
  const input = h("input", { type: "checkbox" });
  return { node: input, input, read: () => input.checked, write: (value) => (input.checked = value === true) };
}

/** The values are sent in the order in which they were ticked, which a number beside each shows. */
export function checkboxes(choices, schema, { required, titles }) {
  const ticked = new Set();
  const labels = choices.map((choice) => {
    const oninput = () => (ticked.delete(choice) || ticked.add(choice), draw());
    return h(
      "label",
      h("input", { type: "checkbox", oninput }),
      choice.title,
      h("span.badge", { "aria-hidden": "true" }),
    );
  });

  function draw() {
    const order = [...ticked];
    labels.forEach(({ firstChild: box, lastChild: place }, index) => {
      box.checked = ticked.has(choices[index]);
      place.hidden = !box.checked || ticked.size < 2 || Boolean(schema.uniqueItems);
      fill(place, String(order.indexOf(choices[index]) + 1));
    });
  }

  draw();
  return {
    node: h(".choices", labels),
    read: () => (ticked.size || required || titles ? [...ticked].map(({ value }) => value) : undefined),
    write(values) {
      ticked.clear();
      for (const value of Array.isArray(values) ? values : [])
        ticked.add(choices.find((one) => same(one.value, value)));
      ticked.delete(undefined);
      draw();
    },
  };
}

/** Any JSON, or with `objectOnly` an object. Other text keeps its form from being sent. */
export function jsonControl({ objectOnly, ...attributes }) {
  const input = h(objectOnly ? "textarea.json" : "textarea.json.line", {
    ...attributes,
    rows: 1,
    spellcheck: "false",
    autocapitalize: "off",
    oninput: check,
  });

  function check() {
    try {
      const isValid = !input.value.trim() || isObject(parse(input.value)) || !objectOnly;
      input.setCustomValidity(isValid ? "" : "The arguments must be a JSON object.");
    } catch (error) {
      input.setCustomValidity(`This is not JSON. Text needs double quotes. (${error.message})`);
    }
  }

  return {
    node: input,
    input,
    read: () => tryParse(input.value),
    write(value) {
      input.value = value === undefined ? "" : pretty(value);
      check();
    },
  };
}
