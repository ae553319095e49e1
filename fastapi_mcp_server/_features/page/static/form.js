// A form from a JSON Schema. A control has a `node`, `read()` and `write(value)`; `undefined` means left out.
// The server judges the values. The form holds a call back only if the tool would not get what the form shows.

import { button, fill, focusFirst, h, icon, iconButton, prose, uniqueId } from "./dom.js";
import { file } from "./files.js";
import { checkbox, checkboxes, checked, jsonControl, number, scalarUnion, select, text } from "./inputs.js";
import { contains, isObject, same } from "./json.js";
import { choicesOf, constraintsOf, fileEncoding, fits, resolve, typeName, variantsOf } from "./schema.js";
import { takenFor } from "./variants.js";

const MAX_OPEN_DEPTH = 4; // Deeper objects wait for a click, because a schema can hold itself.
const MAX_DEFAULT_LENGTH = 200; // Characters of a default that are shown beside a field's name.
const EMPTY = { string: "", array: [], object: {} };
const BOOLEANS = [true, false].map((value) => ({ value, title: String(value) }));

/**
 * With `titles`, fields go by their titles and show no types. With `isCode`, Enter starts a new line in a text.
 * `suggest(name, text)` resolves to completions, and `upload(file)` to the id of an upload.
 */
export function buildForm(schema, options = {}) {
  return fields(resolve(schema, schema), { ...options, root: schema, depth: 0 });
}

/** An object's properties, and rows of key and value for any other keys that it allows or is given. */
function fields(schema, context) {
  const declared = schema.properties ?? {};
  const members = Object.entries(declared).map(([name, member]) => {
    const required = schema.required?.includes(name) ?? false;
    return [name, field(name, member, { ...context, name, required, depth: context.depth + 1 })];
  });
  const others = entries(schema, { ...context, name: context.name ?? "arguments" });
  const isOpen = Boolean(schema.additionalProperties);
  const warning = h("p.notice", "The schema does not have these keys. They are sent too.");
  const extra = h(".stack", { hidden: !isOpen }, !isOpen && warning, others.node);
  return {
    node: h(
      ".fields",
      members.map(([, member]) => member.node),
      extra,
    ),
    isBlank: () => !members.length && extra.hidden,
    read() {
      const given = members.map(([name, member]) => [name, member.read()]).filter(([, value]) => value !== undefined);
      return { ...Object.fromEntries(given), ...others.read() };
    },
    write(values) {
      const given = new Map(isObject(values) ? Object.entries(values) : []);
      for (const [name, member] of members) member.write(given.get(name));
      const unknown = [...given].filter(([name]) => !Object.hasOwn(declared, name));
      others.write(Object.fromEntries(unknown));
      extra.hidden = !isOpen && !unknown.length;
    },
  };
}

function field(name, declared, context) {
  const schema = resolve(declared, context.root);
  const slot = valueSlot(schema, { ...context, description: schema.description });
  const label = h(
    "label.name",
    { id: uniqueId() },
    context.titles ? (schema.title ?? humanize(name)) : h("code", name),
  );
  const notes = context.titles
    ? constraintsOf(schema)
    : [typeName(declared, context.root), ...constraintsOf(schema), ...defaultNote(schema)];
  const help = prose(schema.description);
  if (help) help.id = uniqueId();
  slot.setLabel(label, help);
  const required = context.required && schema.type !== "boolean" && h("span.required", "required");
  const signature = h(".signature", label, h("span.type", notes.join(" · ")), required);
  return { ...slot, node: h(".field", signature, help, slot.node, slot.toggles) };
}

const humanize = (name) => name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());

function defaultNote(schema) {
  if (!("default" in schema)) return [];
  const value = JSON.stringify(schema.default);
  return [`default ${value.length > MAX_DEFAULT_LENGTH ? `${value.slice(0, MAX_DEFAULT_LENGTH)}…` : value}`];
}

/**
 * The place of one value: its control, and toggles for the values that a blank control cannot express.
 * A written value that the control would change or lose is shown as JSON instead.
 */
function valueSlot(schema, context) {
  const node = h(".slot");
  const own = controlFor(schema, { ...context, required: context.required && !schema.nullable, onEmptied });
  const specials = specialValues(schema, context).map(([title, value]) => {
    const toggle = button(".toggle", () => press(pressed === special ? null : special), title);
    const special = { value, toggle };
    return special;
  });
  const toggles = h(
    ".toggles",
    specials.map(({ toggle }) => toggle),
  );
  const placeholder = own.input?.placeholder;
  let [control, pressed, replaced, labels] = [own, null, undefined, null];

  /** Releasing a toggle brings back the value that pressing it replaced. */
  function press(special) {
    if (!pressed) replaced = control.read();
    if (!special && replaced !== undefined) return write(replaced);
    show(own, undefined);
    mark(special);
  }

  function mark(special) {
    pressed = special;
    for (const other of specials) other.toggle.ariaPressed = other === special;
    if (!own.input || own.input.type === "checkbox") return;
    own.input.required = context.required && !special;
    own.input.placeholder = special ? JSON.stringify(special.value) : (placeholder ?? "");
  }

  function onEmptied() {
    replaced = undefined;
    mark(specials.find(({ value }) => value !== null) ?? null);
  }

  function show(next, value) {
    control = next;
    control.write(value);
    if (node.firstChild !== control.node) fill(node, control.node, control !== own && mismatchNotice());
    if (labels) setLabel(...labels);
  }

  function write(value) {
    const wanted = value === undefined && context.required && schema.nullable ? null : value;
    const special = specials.find((other) => same(other.value, wanted)) ?? null;
    replaced = undefined;
    show(own, special ? undefined : value);
    if (!special && value !== undefined && !contains(own.read(), value)) show(jsonControl({}), value);
    mark(special);
  }

  /** `label` is an element or, in a row, a text. */
  function setLabel(label, help) {
    labels = [label, help];
    const target = control.input ?? Object.assign(control.node, { role: "group" });
    if (typeof label === "string") target.ariaLabel = label;
    else if (control.input) label.htmlFor = target.id ||= uniqueId();
    else target.setAttribute("aria-labelledby", label.id);
    if (help) target.setAttribute("aria-describedby", help.id);
    if (label.id) for (const { toggle } of specials) toggle.setAttribute("aria-describedby", label.id);
  }

  // A control that has a value takes over from a pressed toggle, and so does one with a new blank row.
  for (const type of ["input", "click"])
    node.addEventListener(type, () => pressed && own.read() !== undefined && mark(null));
  write(undefined);
  return { node, toggles, setLabel, write, read: () => (pressed ? pressed.value : control.read()) };
}

const mismatchNotice = () => h("p.notice", "This field cannot hold the value, so it is kept as JSON.");

/** The title and value of each toggle. A required list or dict needs none for "empty", which it is with no rows. */
function specialValues(schema, { required, titles, root }) {
  const types = choicesOf(schema)
    ? []
    : [schema, ...variantsOf(schema, root)].filter((one) => !one.properties && !choicesOf(one)).map(({ type }) => type);
  const isAlwaysSent = required && !schema.nullable;
  const type = types.includes("string") ? "string" : !isAlwaysSent && !schema.prefixItems && types[0];
  const takesEmpty = Object.hasOwn(EMPTY, type) && (type !== "string" || !(schema.format || titles));
  return [
    ...(takesEmpty && !(titles && type === "array") ? [["empty", EMPTY[type]]] : []),
    ...(schema.nullable ? [["null", null]] : []),
  ];
}

function controlFor(schema, context) {
  const choices = choicesOf(schema);
  if (choices) return select(choices, schema, context);
  const variants = variantsOf(schema, context.root);
  if (variants.length)
    return variants.every(isScalar) ? scalarUnion(variants, schema, context) : union(variants, schema, context);
  if (schema.type === "boolean")
    return context.required || context.titles ? checkbox() : select(BOOLEANS, schema, context);
  if (schema.type === "integer" || schema.type === "number") return number(schema, context);
  if (schema.type === "string") return fileEncoding(schema) ? file(schema, context) : text(schema, context);
  if (schema.prefixItems) return collapsible(() => tuple(schema, context), schema, context);
  if (schema.properties) return collapsible(() => fields(schema, context), schema, context);
  if (schema.type === "object") return entries(schema, context);
  if (schema.type !== "array") return jsonControl({ required: context.required, placeholder: "JSON" });
  const items = resolve(schema.items, context.root);
  const options = !items.nullable && choicesOf(items);
  return options ? checkboxes(options, schema, context) : list(items, schema, context);
}

const isScalar = (schema) =>
  ["string", "integer", "number", "boolean"].includes(schema.type) && !choicesOf(schema) && !fileEncoding(schema);

/** A menu of the variants, above the control of the chosen one. */
function union(variants, schema, context) {
  const menu = select(
    variants.map((variant) => ({ value: variant, title: variant.name })),
    schema,
    context,
  );
  const body = h("div");
  const controls = new Map(); // A variant keeps what was typed into it while another is chosen.
  const chosen = () => controls.get(menu.read());

  function draw() {
    const variant = menu.read();
    if (variant && !chosen()) {
      controls.set(
        variant,
        controlFor(withTags(variant, context.root), { ...context, required: true, depth: 0, onEmptied: null }),
      );
      if (chosen().input) chosen().input.ariaLabel = `${context.name} as ${variant.name}`;
    }
    fill(body, chosen()?.node);
  }

  menu.input.addEventListener("input", draw);
  const control = {
    node: h(".stack", menu.node, body),
    input: menu.input,
    read: () => chosen()?.read() ?? (menu.read()?.type === "string" ? "" : undefined),
    write(value) {
      controls.clear();
      menu.write(takenFor(variants, value, context.root) ?? variants.find((one) => fits(one, value, context.root)));
      draw();
      chosen()?.write(value);
    },
  };
  return checked(control, menu.input, variants, menu.read, context.root);
}

/** A field with one possible value names its variant, so it is sent even if it has a default. */
function withTags(variant, root) {
  const isTag = ([, member]) => choicesOf(resolve(member, root))?.length === 1 && !resolve(member, root).nullable;
  const tags = Object.entries(variant.properties ?? {}).filter(isTag);
  return { ...variant, required: [...(variant.required ?? []), ...tags.map(([name]) => name)] };
}

/** A slot in a row of a list, a tuple or a dict, where a value must be given. */
function rowSlot(declared, label, context) {
  const slot = valueSlot(resolve(declared, context.root), { ...context, required: true, depth: 0 });
  slot.setLabel(label);
  return { ...slot, node: h(".row", slot.node, slot.toggles) };
}

function list(items, schema, context) {
  return rows("item", () => rowSlot(items, `Item of ${context.name}`, context), schema.default, context);
}

/** A dict, as rows of key and value. */
function entries(schema, context) {
  const keys = new Set();
  const checkKeys = () => {
    const seen = new Set(Object.keys(schema.properties ?? {}));
    for (const key of keys) {
      if (!key.isConnected) continue;
      key.setCustomValidity(seen.has(key.value) ? "This key is already given." : "");
      seen.add(key.value);
    }
  };

  function entry() {
    const key = h("input", { "aria-label": `Key in ${context.name}`, placeholder: "key", autocapitalize: "off" });
    const value = rowSlot(schema.additionalProperties, `Value in ${context.name}`, context);
    keys.add(key);
    return {
      node: h(".entry", key, value.node),
      read: () => [key.value, value.read() ?? null],
      write([name, given]) {
        key.value = name;
        value.write(given);
      },
    };
  }

  const toPairs = (value) => (isObject(value) ? Object.entries(value) : undefined);
  const pairs = rows("entry", entry, schema.properties ? undefined : toPairs(schema.default), {
    ...context,
    onEmptied: schema.properties ? null : context.onEmptied,
  });
  for (const type of ["input", "click"]) pairs.node.addEventListener(type, checkKeys);
  return {
    node: pairs.node,
    read: () => pairs.read() && Object.fromEntries(pairs.read()),
    write(value) {
      keys.clear();
      pairs.write(toPairs(value));
    },
  };
}

/** Rows that can be added and removed, as an array. `makeRow()` returns the control of one. */
function rows(noun, makeRow, defaults, { required, onEmptied }) {
  const nodes = new Map();
  const add = button(".quiet.small", () => focusFirst(addRow()), icon("plus"), `Add ${noun}`);
  const edit = defaults?.length > 0 && button(".quiet.small", editDefault, "Edit the default");
  const actions = h(".actions", add, edit);
  const node = h(".stack", actions);

  function addRow(value) {
    const row = makeRow();
    if (value !== undefined) row.write(value);
    const remove = iconButton("close", `Remove ${noun}`, () => {
      removeRow(row);
      add.focus();
      if (!nodes.size) onEmptied?.();
    });
    nodes.set(row, h(".row", row.node, remove));
    actions.before(nodes.get(row));
    if (edit) edit.hidden = true;
    return row.node;
  }

  function removeRow(row) {
    nodes.get(row).remove();
    nodes.delete(row);
    if (edit) edit.hidden = nodes.size > 0;
  }

  function write(values) {
    for (const row of nodes.keys()) removeRow(row);
    if (Array.isArray(values)) for (const value of values) addRow(value);
  }

  function editDefault() {
    write(defaults);
    focusFirst(node);
  }

  const read = () => (nodes.size || required ? [...nodes.keys()].map((row) => row.read() ?? null) : undefined);
  return { node, read, write };
}

function tuple(schema, context) {
  const slots = schema.prefixItems.map((item, index) => rowSlot(item, `Item ${index + 1} of ${context.name}`, context));
  return {
    node: h(
      ".stack",
      slots.map((slot) => slot.node),
    ),
    read: () => slots.map((slot) => slot.read() ?? null),
    write: (values) => slots.forEach((slot, index) => slot.write(values?.[index])),
  };
}

/** An object or a tuple. An optional one is built when it is set, and starts from its default. */
function collapsible(build, schema, context) {
  const node = h(".stack");
  const isFixed = context.required && context.depth <= MAX_OPEN_DEPTH;
  let inner = null;

  function show(open, value) {
    inner = open ? build() : null;
    if (value != null) inner.write(value);
    const toggle = () => {
      show(!open, open ? undefined : schema.default);
      focusFirst(node);
    };
    const close = !isFixed && iconButton("close", `Leave out ${context.name}`, toggle);
    fill(
      node,
      open
        ? h(".row", h(".nested", inner.node), close)
        : button(".quiet.small", toggle, icon("plus"), `Set ${context.name}`),
    );
  }

  show(isFixed);
  return {
    node,
    read: () => inner?.read(),
    write(value) {
      if (inner || value != null) show(isFixed || value != null, value);
    },
  };
}
