// Which variant of a union a value arrives as. JSON does not name one, so the server picks, as Pydantic does:
// of the variants that take the value, the one that knows the most keys, then the closest in type, then the first.

import { asText, isNumber, isObject, same } from "./json.js";
import { choicesOf, resolve, variantsOf } from "./schema.js";

// How closely a value fits a type: by conversion, as "12" fits an integer; as its JSON form; or as that very type.
// Pydantic counts a `str` from JSON as encoded, so of `date | str` the first wins.
const [CONVERTED, ENCODED, EXACT] = [1, 2, 3];
const BOOLEAN_WORDS = /^(0|1|[01]\.0+|t|f|y|n|on|off|yes|no|true|false)$/i;
// For each format: its usual form, the other texts that Pydantic may convert to it, and how closely the first fits.
const FORMATS = {
  date: [/^\d{4}-\d\d-\d\d$/, /^-?[\d.]+$|^\d{4}-\d\d-\d\d.00:00/],
  "date-time": [/^\d{4}-\d\d-\d\d.\d\d:\d\d/, /^-?[\d.]+$|^\d{4}-\d\d-\d\d$/],
  time: [/^\d\d:\d\d/, /^[\d.]+$/],
  duration: [/^[+-]?P/, /^[+-]?\d/],
  uuid: [/^[\da-f-]{32,36}$/i, /^(urn:|\{)/, EXACT],
  uri: [/^[a-z][\w+.-]*:/i, /^\s/, CONVERTED],
  email: [/@/, /@/],
};

/** The variant that the server will take the value for, or nothing if none takes it. */
export const takenFor = (variants, value, root) => best(variants, value, root)?.variant;

/** Why the value would not arrive as the chosen variant, or "" if it would, or if the server will refuse it. */
export function whyNot(chosen, variants, value, root) {
  const taken = takenFor(variants, value, root);
  if (!taken || taken === chosen) return "";
  const start = `The tool would get this as ${taken.name}, not as ${chosen.name}`;
  if (!fit(chosen, value, root)) return `${start}, for which it is not valid.`;
  const own = Object.keys(chosen.properties ?? {}).filter(
    (name) => taken.properties && !Object.hasOwn(taken.properties, name) && !Object.hasOwn(value, name),
  );
  if (own.length) return `${start}. To tell them apart, fill in ${own.join(" or ")}.`;
  return `${start}, because both take it.${chosen.properties ? " A Literal field in each model tells them apart." : ""}`;
}

function best(variants, value, root) {
  const found = variants.map((variant) => ({ variant, ...fit(variant, value, root) })).filter(({ level }) => level);
  const isBetter = (a, b) =>
    a.keys != null && b.keys != null && a.keys !== b.keys ? a.keys > b.keys : a.level > b.level;
  return (
    found.find(({ level, keys }) => level === EXACT && keys == null) ??
    found.reduce((first, other) => (isBetter(other, first) ? other : first), found[0])
  );
}

const known = new WeakMap(); // By value and schema. Without it, a union that holds itself takes exponential time.

/** The `level` of the fit and, if there are models in the value, how many `keys` they know. Null if it does not fit. */
function fit(declared, value, root) {
  if (!isObject(value) || !isObject(declared)) return fitResolved(resolve(declared, root), value, root);
  const fits = known.get(value) ?? known.set(value, new Map()).get(value);
  if (!fits.has(declared)) fits.set(declared, fitResolved(resolve(declared, root), value, root));
  return fits.get(declared);
}

function fitResolved(schema, value, root) {
  if (value === undefined) return null;
  if (value === null && schema.nullable) return { level: EXACT };
  const choices = choicesOf(schema);
  if (choices) {
    if (choices.some((choice) => same(choice.value, value))) return { level: EXACT };
    return null;
  }
  if (schema.anyOf && !schema.properties) return best(variantsOf(schema, root), value, root);
  const type = schema.type ?? (schema.properties && "object");
  if (!type) return { level: EXACT };
  if (type === "object") return isObject(value) ? fitObject(schema, value, root) : null;
  if (type === "array") {
    if (!Array.isArray(value) || !isWithin(value.length, schema.minItems, schema.maxItems)) return null;
    const level = schema.prefixItems || schema.uniqueItems ? ENCODED : EXACT;
    return all([{ level }, ...value.map((item, at) => fit(schema.prefixItems?.[at] ?? schema.items, item, root))]);
  }
  const level = value !== null && !isObject(value) && !Array.isArray(value) && scalarLevel(schema, value);
  return level ? { level } : null;
}

function fitObject({ properties, required = [], additionalProperties }, value, root) {
  if (!required.every((name) => Object.hasOwn(value, name))) return null;
  const isDeclared = (name) => Object.hasOwn(properties ?? {}, name);
  const members = Object.keys(value).map((name) =>
    fit(isDeclared(name) ? properties[name] : additionalProperties, value[name], root),
  );
  const keys = properties && Object.keys(value).filter(isDeclared).length;
  return all([{ level: EXACT, keys }, ...members]);
}

function all(fits) {
  if (!fits.every(Boolean)) return null;
  return fits.reduce((a, b) => ({
    level: Math.min(a.level, b.level),
    keys: a.keys == null ? b.keys : a.keys + (b.keys ?? 0),
  }));
}

const toNumber = (value) => (typeof value === "boolean" ? Number(value) : Number(asText(value)?.trim() || NaN));
const isWithin = (number, least, most) => !(number < toNumber(least) || number > toNumber(most));

function scalarLevel(schema, value) {
  const text = asText(value);
  if (schema.type === "boolean") return typeof value === "boolean" ? EXACT : BOOLEAN_WORDS.test(text) && CONVERTED;
  if (schema.type === "string") {
    const format = String(schema.format).replace(/^uuid\d$/, "uuid");
    const [usual, other, level = ENCODED] = Object.hasOwn(FORMATS, format) ? FORMATS[format] : [];
    if (usual) return typeof value === "string" && usual.test(value) ? level : other.test(text) && CONVERTED;
    if (typeof value !== "string" || !isWithin([...value].length, schema.minLength, schema.maxLength)) return false;
    return matches(schema.pattern, value) && ENCODED;
  }
  const number = toNumber(value);
  if (Number.isNaN(number) || !isWithin(number, schema.minimum, schema.maximum)) return false;
  if (number <= toNumber(schema.exclusiveMinimum) || number >= toNumber(schema.exclusiveMaximum)) return false;
  const isWhole = /^-?\d+$/.test(text);
  if (schema.type === "integer") return Number.isInteger(number) && (isNumber(value) && isWhole ? EXACT : CONVERTED);
  return !isNumber(value) ? CONVERTED : isWhole ? ENCODED : EXACT;
}

function matches(pattern, text) {
  try {
    return new RegExp(pattern, "u").test(text);
  } catch {
    return true; // A pattern that only the server's dialect has.
  }
}
