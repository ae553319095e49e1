"""For generated models, the tool gets what the form shows, or the page says why not.

To try more, set PAGE_SEEDS=200 and pass --timeout=0.
"""

import datetime
import os
import random
import uuid
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple, Union

from fastapi import FastAPI
from playwright.sync_api import expect
from pydantic import AnyUrl, Base64Bytes, BaseModel, Field, create_model

from fastapi_mcp_server import McpRouter
from tests.support.servers import serve_in_thread

SEEDS = range(int(os.environ.get("PAGE_SEEDS", "12")))
ENTRIES = 3  # For each seed.

# Fills in a field as `Kind.sample` describes, with the events that a person causes, and runs the tool.
ENTER = """async (plan) => {
  const set = (input, key, value) => ((input[key] = value), input.dispatchEvent(new Event("input", { bubbles: true })));
  const named = (nodes, text) => [...nodes].findLast((node) => node.textContent.startsWith(text));
  function enter(node, [how, what, inner]) {
    const first = (selector) => node.querySelector(selector);
    if (how === "type") set(first("input, textarea"), "value", what);
    if (how === "toggle") named(node.querySelectorAll(":scope > .toggles > *"), what).click();
    if (how === "choose" && first("select")) set(first("select"), "value", named(first("select").options, what).value);
    else if (how === "choose") set(first("input"), "checked", what === "true");
    if (how === "tick") for (const title of what) named(node.querySelectorAll("label"), title).click();
    if (how === "variant" && first("select").matches(".variant")) {
      set(first("select"), "selectedIndex", what);
      set(first("textarea"), "value", inner[1]);
    } else if (how === "variant") {
      set(first("select"), "selectedIndex", what + 1);
      enter(first("select").nextSibling, inner);
    }
    if (how === "rows")
      for (const row of what) {
        const add = named(node.querySelectorAll("button"), "Add item");
        add.click();
        enter(add.parentNode.previousSibling.firstChild, row);
      }
    if (how === "fields") {
      if (!first(".fields")) named(node.querySelectorAll("button"), "Set ").click();
      const fields = [...first(".fields").children];
      for (const [name, member] of Object.entries(what))
        enter(fields.find((field) => field.querySelector("code").textContent === name), member);
    }
  }
  const form = document.querySelector("main form");
  enter(form, ["fields", plan]);
  form.requestSubmit();
  const notice = form.querySelector("[role=alert]:not([hidden])");
  const run = form.querySelector(".primary");
  if (!run.ariaDisabled) {
    named(form.querySelectorAll("[role=tab]"), "JSON").click();
    form.requestSubmit(); // To learn whether the page was right to hold it back.
  }
  while (run.ariaDisabled) await new Promise(requestAnimationFrame);
  return notice?.textContent;
}"""


class Kind(NamedTuple):
    annotation: type
    sample: Callable
    """Returns what to do in the field, and the value that the field then shows."""


def scalar(annotation, how, *values):
    samples = [([how, text(value)], value) for value in values]
    return lambda rng, *_: Kind(annotation, lambda: rng.choice(samples))


def text(value):
    return value.decode() if isinstance(value, bytes) else str(value).lower() if isinstance(value, bool) else str(value)


SCALARS = [
    scalar(str, "type", "tea", "12", "true", "null", "[1]", "2026-01-31", " two\nlines é "),
    scalar(int, "type", 0, 1, -7, 2**63),
    scalar(float, "type", 0.5, 2.0),
    scalar(bool, "choose", True, False),
    scalar(datetime.date, "type", datetime.date(2026, 1, 31)),
]
OTHERS = [
    scalar(Literal["tea", "jam"], "choose", "tea", "jam"),
    scalar(Annotated[int, Field(ge=0)], "type", 3, -3),
    scalar(Base64Bytes, "type", b"abcd", "é\n".encode()),
]


def choices(rng, _):
    def sample():
        ticked = rng.sample(["a", "b", "c"], rng.randint(1, 3))
        return ["tick", ticked], ticked

    return Kind(list[Literal["a", "b", "c"]], sample)


def rows(rng, depth):
    item = rng.choice([*SCALARS, model, union])(rng, depth + 1)

    def sample():
        plans, values = zip(*(item.sample() for _ in range(rng.randint(1, 2))), strict=True)
        return ["rows", plans], list(values)

    return Kind(list[item.annotation], sample)


def model(rng, depth, tag=None):
    """Field names are few, so that the models of a union overlap."""
    kinds = {name: any_kind(rng, depth + 1) for name in rng.sample("abc", rng.randint(1, 2))}
    optional = [name for name in kinds if rng.random() < 0.5]
    fields = {n: (k.annotation | None, None) if n in optional else (k.annotation, ...) for n, k in kinds.items()}
    cls = create_model(f"M{rng.getrandbits(32)}", **fields, **({"kind": (Literal[tag], tag)} if tag else {}))

    def sample():
        given = {name: kind.sample() for name, kind in kinds.items() if name not in optional or rng.random() < 0.6}
        given |= {name: (["toggle", "null"], None) for name in optional if rng.random() < 0.15}
        plan, values = ({name: pair[side] for name, pair in given.items()} for side in (0, 1))
        return ["fields", plan], cls.model_construct(**values)

    return Kind(cls, sample)


def union(rng, depth):
    is_tagged = rng.random() < 0.3
    variants = [model(rng, depth, f"t{index}" if is_tagged else None) for index in range(rng.choice([0, 1, 2, 2, 3]))]
    variants += [make(rng) for make in rng.sample(SCALARS, max(2 - len(variants), rng.random() < 0.2))]
    rng.shuffle(variants)

    def sample():
        index = rng.randrange(len(variants))
        plan, value = variants[index].sample()
        return ["variant", index, plan], value

    # With a mark of its own, because `typing` caches unions without regard to their order.
    return Kind(Union[tuple(Annotated[kind.annotation, rng.random()] for kind in variants)], sample)  # noqa: UP007


def any_kind(rng, depth):
    return rng.choice([*SCALARS, *OTHERS, choices, *([rows, model, union, union] if depth < 2 else [])])(rng, depth)


def texts_that_two_types_take():
    """Too rare among the generated cases."""
    for other in (datetime.date(2026, 1, 31), datetime.time(9, 30), uuid.UUID(int=1), AnyUrl("https://a.example/")):
        for values in ([other, str(other)], [str(other), other]):
            annotation = Union[tuple(Annotated[type(value), place] for place, value in enumerate(values))]  # noqa: UP007
            yield annotation, [(["variant", at, ["type", str(other)]], value) for at, value in enumerate(values)]


def generated():
    for rng in map(random.Random, SEEDS):
        kind = rng.choice([union, union, union, model, rows])(rng, 0)
        yield kind.annotation, [kind.sample() for _ in range(ENTRIES)]


def described(value):
    """With the class of each part, because 2 == 2.0."""
    if isinstance(value, BaseModel):
        return type(value).__name__, {name: described(getattr(value, name)) for name in type(value).model_fields}
    return [described(item) for item in value] if isinstance(value, list) else repr(value)


def test_the_tool_gets_what_the_form_shows_or_the_page_says_why_not(page):
    app, mcp, received, cases = FastAPI(), McpRouter(tool_search=False), [], {}
    for seed, (annotation, samples) in enumerate([*generated(), *texts_that_two_types_take()]):

        def tool(value: annotation, other: int = 0) -> None:  # A lone model would be spread out.
            received.append(described(value))

        for entry, sample in enumerate(samples):
            mcp.add_tool(tool, name=f"t{seed}_{entry}")
            cases[f"t{seed}_{entry}"] = sample
    app.include_router(mcp)
    wrong, delivered = [], 0
    with serve_in_thread(app) as url:
        for name, (plan, value) in cases.items():
            page.goto(f"{url}/mcp/docs#tool/{name}")
            expect(page.locator("h1")).to_have_text(name)
            received.clear()
            notice = page.evaluate(ENTER, {"value": plan})
            is_delivered = received == [described(value)]
            delivered += is_delivered
            is_refused = not received and "'-3'" in str(described(value)) and page.locator(".problem").is_visible()
            if is_delivered == bool(notice) and not is_refused:
                wrong.append(f"{name}: showed {described(value)}, got {received}, said {notice!r}")
    assert not wrong, "\n".join(wrong)
    assert delivered > len(cases) * 0.6
