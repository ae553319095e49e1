// The dialog that takes credentials. They stay in this tab's memory.

import { button, fill, focusFirst, h, icon, iconButton, openDialog } from "./dom.js";
import { hasTokens, revokeTokens, signInForms } from "./sign-in.js";

const NAME = "[!#$%&'*+.^_`\\|~0-9A-Za-z\\-]+";
const VALUE = "[ -~]*";
// Browsers drop the first of these without a word, and the rest are the protocol's.
const RESERVED =
  /^(cookie|host|origin|referer|date|connection|content-length|sec-.*|proxy-.*|accept|content-type|mcp-.*)$/i;

// A sign-in window still counts after its dialog has closed, until the credentials change in another way.
let unchanged = new AbortController();

/** `access` and `scopes` are those of `signInForms`. `apply(credentials, userName)` gets the result. */
export function openAuthorize(access, scopes, current, apply) {
  const { Authorization: authorization = "", ...others } = current;
  const bearer = authorization.match(/^Bearer (.*)/)?.[1];
  const secret = (label, value) =>
    h("input", {
      type: "password",
      value,
      pattern: VALUE,
      title: "Printable ASCII",
      autocomplete: "off",
      "aria-label": label,
    });
  const token = secret("Bearer token", bearer);
  const rows = new Set();
  const add = button(".quiet.small", () => addRow().focus(), icon("plus"), "Add header");

  function addRow(name = "", value = "") {
    const check = () =>
      row.name.setCustomValidity(RESERVED.test(row.name.value) ? "The browser or the page sets this header." : "");
    const row = {
      name: h("input", {
        value: name,
        required: true,
        pattern: NAME,
        placeholder: "X-API-Key",
        "aria-label": "Header name",
        oninput: check,
      }),
      value: Object.assign(secret("Header value", value), { placeholder: "Value" }),
    };
    const node = h(
      ".row",
      row.name,
      row.value,
      iconButton("close", "Remove header", () => (rows.delete(row), node.remove(), add.focus())),
    );
    rows.add(row);
    add.before(node);
    return row.name;
  }

  function change(credentials, userName) {
    unchanged.abort();
    unchanged = new AbortController();
    apply(credentials, userName);
  }

  function finish(credentials, userName) {
    document.querySelector("dialog.authorize")?.close(); // This one, or one that was opened after it.
    change(credentials, userName);
  }

  async function forget() {
    if (!hasTokens()) return finish({});
    change({});
    const status = h("p", { role: "alert" }, "Revoking the token…");
    fill(body, status);
    try {
      await revokeTokens();
      dialog.close();
    } catch (error) {
      fill(status, `The token is forgotten here, but its issuer has not revoked it. ${error.message}`);
      body.append(h(".actions", button("", forget, "Try again")));
    }
  }

  function headers() {
    const filled = [...rows].filter(({ value }) => value.value.trim());
    return Object.fromEntries(
      filled.map(({ name, value }) => [name.value.replace(/^authorization$/i, "Authorization"), value.value.trim()]),
    );
  }

  function onsubmit(event) {
    event.preventDefault();
    const given = token.value.trim().replace(/^bearer\s+/i, "");
    finish({ ...headers(), ...(given && { Authorization: `Bearer ${given}` }) });
  }

  const signedIn = (header, userName) => finish({ ...headers(), Authorization: header }, userName);
  const forms = signInForms(access, scopes, unchanged.signal, signedIn);
  const manual = h(
    "form.fields",
    { onsubmit },
    h("label.field", h("span.name", "Bearer token"), token),
    h(".field", h("span.name", "Other headers"), h(".stack", add)),
    h(
      ".actions",
      h(forms.length ? "button" : "button.primary", "Apply"),
      (Object.keys(current).length > 0 || hasTokens()) && button("", forget, "Forget"),
    ),
  );
  const note = h("p.muted", "Credentials go with every request, and are forgotten when you leave or reload the page.");
  const body = h(".fields", note, forms, manual);
  const dialog = openDialog("Authorize", body);
  dialog.classList.add("authorize");
  const declared = Object.fromEntries(keyHeaders(access).map((name) => [name, ""]));
  for (const [name, value] of Object.entries({ ...declared, ...(bearer === undefined ? current : others) }))
    addRow(name, value);
  if (forms.length) focusFirst(forms[0]);
  else (keyHeaders(access).length ? [...rows][0].value : token).focus();
}

/** The names of the headers in which the server's schemes expect an API key. */
export const keyHeaders = ({ schemes }) => schemes.filter((scheme) => scheme.in === "header").map(({ name }) => name);
