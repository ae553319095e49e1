import jinja2

from fastapi_mcp_server.auth import Consent

TEMPLATE = jinja2.Environment(autoescape=True).from_string("""<!doctype html>
<h1>Allow {{ consent.client_name }}, at {{ consent.destination }}?</h1>
{% if consent.error %}<p role="alert">{{ consent.error }}</p>{% endif %}
<form method="post">
  <input type="hidden" name="csrf_token" value="{{ consent.csrf_token }}">
  <input type="hidden" name="has_boxes" value="1">
  {% for scope, text in consent.scopes.items() %}
  <label><input type="checkbox" name="scope:{{ scope }}" checked> {{ text }}</label>
  {% endfor %}
  <label><input type="checkbox" name="changes"> Make changes</label>
  <button name="decision" value="allow">Allow</button>
  <button name="decision" value="deny">Deny</button>
</form>""")


def consent_page(consent: Consent) -> str:
    return TEMPLATE.render(consent=consent)
