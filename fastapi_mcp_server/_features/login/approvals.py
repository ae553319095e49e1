"""Confirmations for a host that cannot ask: the call answers with a link, the user approves, and it comes again."""

import json
import secrets
import time
from typing import Literal

from ..._call.call import Call
from ..._call.identity import Identity
from ..._call.questions.confirm import shown
from ..._protocol.errors import ToolError
from .grants import GrantRecord, owner_of
from .store import Record, Store, digest

_LIFETIME = 15 * 60
_MAX_CHARS = 20_000  # Of each argument. The page says how many more there are.
_MAX_STORED_CHARS = 250_000


class Approval(Record):
    """Its id is the digest of the grant and the call, so that only the very same call finds it."""

    kind = "approval_1"
    max_per_owner = 100

    nonce: str
    """Follows the id in the link, so that an old link cannot approve a later call."""
    state: Literal["open", "approved", "denied", "used"] = "open"
    host: str
    name: str
    arguments: dict[str, str]
    questions: list[str]
    answers: dict[str, bool]
    """By question, also the earlier ones of a call that asks several."""


class Approvals:
    def __init__(self, store: Store, url: str) -> None:
        self._store = store
        self._url = url

    async def ask(self, grant: GrantRecord, call: Call, questions: list[str], answers: dict[str, bool]) -> None:
        """Add the user's answers to `answers`, for this request only. Raises with the link if some are missing."""
        name, arguments = call.target.name or "", call.target.arguments or {}
        key = digest(json.dumps([grant.id, call.path, call.message.method, name, arguments], sort_keys=True))
        taken: dict[str, bool] = {}

        def take(approval: Approval) -> None:
            taken.clear()
            if approval.state in ("approved", "denied"):
                taken.update(approval.answers)
                approval.state = "used"

        found = await self._store.update(Approval, key, take)
        answers.update(taken)
        if not (missing := [question for question in questions if question not in answers]):
            return
        # The host may be repeating the call because it lost the result.
        earlier = " An identical call has used an earlier answer." * bool(found and found.state == "used" and not taken)
        # A call that is repeated too soon stops at its first question again, and must not replace the open link.
        if found is None or found.state != "open" or not {*found.questions, *found.answers}.issuperset(missing):
            if found:
                await self._store.delete(Approval, key)
            values = {shown(each)[1:-1]: shown(value, _MAX_CHARS) for each, value in arguments.items()}
            new = Approval(
                id=key,
                owner=grant.owner,
                expires=time.time() + _LIFETIME,
                nonce=secrets.token_hex(8),
                host=grant.host,
                name=name,
                arguments=values,
                questions=missing,
                answers=answers,
            )
            if len(new.model_dump_json()) > _MAX_STORED_CHARS:
                raise ToolError("This call needs the user's approval, but is too large to show. Send less at once.")
            found = new if await self._store.add(new) else await self._store.get(Approval, key) or new
        raise ToolError(
            f"This call needs the user's approval first.{earlier} Show the user this link: {self._url}?call={key}"
            f"{found.nonce} Only they can approve there, within 15 minutes. When they say that they have, make this "
            "call again with the same arguments."
        )

    async def find(self, user: Identity, link: str) -> Approval | None:
        found = await self._store.get(Approval, link[:32]) if link.isalnum() else None
        return found if found and (found.owner, found.nonce) == (owner_of(user), link[32:]) else None

    async def decide(self, seen: Approval, is_approved: bool) -> None:
        def answer(approval: Approval) -> None:
            if (approval.state, approval.nonce) == ("open", seen.nonce):
                approval.state, approval.expires = "approved" if is_approved else "denied", time.time() + _LIFETIME
                approval.answers.update(dict.fromkeys(approval.questions, is_approved))

        await self._store.update(Approval, seen.id, answer)
