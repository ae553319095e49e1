"""Ranks tools for a query with BM25F, the form of BM25 for documents that have several fields.

BM25 cannot tell "Create a ticket" from "Create a star for a ticket", since both have every word of that query. So the
best matches are then weighed by how much of each one's name the query covers, and by whether its method fits the verb.
"""

import difflib
import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, pairwise, takewhile
from typing import NamedTuple

from .words import SYNONYMS, methods_meant, stem, words

_WEIGHTS = {"name": 3.0, "title": 1.0, "description": 1.0, "tags": 1.0, "path": 0.5, "arguments": 0.3}
# BM25's usual constants: how soon repeats stop counting, and how much length counts against a text.
_K1, _B = 1.2, 0.75
_SYNONYM_WEIGHT = 0.6
_EXACT_WEIGHT = 0.3  # For a word that is in the name as it was typed, which tells `read_user` from `read_users`.
_EXACT = "="
_MAX_QUERY_WORDS = 64
_MAX_CORRECTIONS = 3  # Each compares a word with a part of the vocabulary.
_MIN_CORRECTED_LENGTH = 5
_MIN_SIMILARITY = 0.85
_PART_WEIGHT = 0.15
_MIN_PART_LENGTH, _ENDING_LENGTH = 4, 2
_MAX_RELATIVES = 20
_MAX_WEIGHED = 100
_COVERAGE_GAIN, _OTHER_METHOD_WEIGHT, _SHORT_QUERY = 3, 0.7, 3  # Tuned with benchmarks/ranking.py.
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "update", "DELETE": "delete"}
_PARAMETER = re.compile(r"\{.*?\}")


class Terms(NamedTuple):
    """What a search reads of one tool."""

    counts: Mapping[str, Mapping[str, int]]
    """How often each term occurs in each field."""
    labels: Sequence[frozenset[str]]
    """The terms of its name, of its title and of its path."""
    method: str


def analyze(fields: Mapping[str, str]) -> Terms:
    method, _, path = fields.get("path", "").partition(" ")
    terms: dict[str, dict[str, int]] = {}
    for field, text in {**fields, "path": f"{_VERBS.get(method, '')} {path}"}.items():
        found = words(text)
        for term in [*map(stem, found), *(_EXACT + word for word in found if field == "name")]:
            counts = terms.setdefault(term, {})
            counts[field] = counts.get(field, 0) + 1
    texts = fields["name"], fields.get("title", ""), _PARAMETER.sub("", path)
    return Terms(terms, [label for text in texts if (label := frozenset(map(stem, words(text))))], method)


class Index:
    """An index never changes, so threads can share it."""

    def __init__(self, tools: Mapping[str, Terms]) -> None:
        self._names = sorted(tools)
        self._positions = {name: position for position, name in enumerate(self._names)}
        lengths: dict[str, Counter[str]] = {field: Counter() for field in _WEIGHTS}
        for name, terms in tools.items():
            for term, counts in terms.counts.items():
                for field, count in () if term.startswith(_EXACT) else counts.items():
                    lengths[field][name] += count
        averages = {field: own.total() / len(own) for field, own in lengths.items() if own}
        self._postings: dict[str, dict[int, float]] = {}
        """For each term, how well it describes each tool that has it, from 0 to 1, by the tool's position."""
        for name, terms in tools.items():
            weights = {
                field: _WEIGHTS[field] / (1 - _B + _B * lengths[field][name] / average)
                for field, average in averages.items()
            }
            for term, counts in terms.counts.items():
                frequency = sum(weights[field] * count for field, count in counts.items())
                self._postings.setdefault(term, {})[self._positions[name]] = frequency / (_K1 + frequency)
        self._tools = [tools[name] for name in self._names]
        self._rarity = {
            term: math.log(1 + (len(tools) - len(own) + 0.5) / (len(own) + 0.5)) for term, own in self._postings.items()
        }
        """The inverse document frequency."""
        self._forward = sorted(term for term in self._postings if not term.startswith(_EXACT))
        self._backward = sorted(term[::-1] for term in self._forward)

    def search(self, query: str) -> Iterator[str]:
        """The names of the tools that match, best first. Ties go by name, so that every worker gives one order."""
        totals = [0.0] * len(self._names)
        asked = self._terms(query)
        for alternatives in asked:
            weights = {
                term: weight * self._rarity[term] for term, weight in alternatives.items() if term in self._postings
            }
            for position, score in self._best_scores(weights):
                totals[position] += score
        if (exact := self._positions.get(query.strip())) is not None:
            totals[exact] = math.inf
        matches = sorted(compress(range(len(totals)), totals), key=totals.__getitem__, reverse=True)
        covered = {term for alternatives in asked for term in alternatives}
        methods = {"", *methods_meant(query)}
        # A long query tells of a need, and covers some name by chance.
        gain = _COVERAGE_GAIN * (_SHORT_QUERY / max(_SHORT_QUERY, len(words(query)))) ** 3

        def weighed(position: int) -> float:
            tool = self._tools[position]
            fit = 1 if tool.method in methods else _OTHER_METHOD_WEIGHT
            return totals[position] * fit * (1 + gain * self._coverage(tool, covered) ** 2)

        matches[:_MAX_WEIGHED] = sorted(matches[:_MAX_WEIGHED], key=weighed, reverse=True)
        return map(self._names.__getitem__, matches)

    def _coverage(self, tool: Terms, covered: set[str]) -> float:
        """How much of a tool's name, title and path is among these terms, from 0 to 1. Rare terms count for more."""
        rarity = self._rarity.__getitem__
        shares = [math.fsum(map(rarity, own & covered)) / math.fsum(map(rarity, own)) for own in tool.labels] or [0]
        return (max(shares) + sum(shares) / len(shares)) / 2

    def _best_scores(self, weights: Mapping[str, float]) -> Iterable[tuple[int, float]]:
        """Each tool's score for one word, by the best of the terms that can stand for that word."""
        if len(weights) == 1:
            [(term, weight)] = weights.items()
            return zip(self._postings[term], map(weight.__mul__, self._postings[term].values()), strict=True)
        best: dict[int, float] = {}
        for term, weight in weights.items():
            for position, score in self._postings[term].items():
                if score * weight > best.get(position, 0):
                    best[position] = score * weight
        return best.items()

    def _terms(self, query: str) -> list[dict[str, float]]:
        """For each word of the query, the weight of each term that can stand for it."""
        typed = words(query)[:_MAX_QUERY_WORDS]
        terms, corrections = [], 0
        for word in dict.fromkeys(typed):
            term = stem(word)
            relatives = dict.fromkeys(self._relatives(term), _PART_WEIGHT)
            terms += [{**relatives, **self._synonyms(term), term: 1.0}, {_EXACT + word: _EXACT_WEIGHT}]
            is_unknown = term not in self._postings and term not in SYNONYMS
            if is_unknown and len(word) >= _MIN_CORRECTED_LENGTH and corrections < _MAX_CORRECTIONS:
                corrections += 1
                terms += [{meant: _SYNONYM_WEIGHT} for meant in self._corrected(word)]
        # "check out" for `checkout`.
        return terms + [{term: 1.0} for pair in pairwise(typed) if (term := stem("".join(pair))) in self._postings]

    def _synonyms(self, term: str) -> dict[str, float]:
        """A rare synonym must not count for more than the commonest word with that meaning."""
        rarities = {other: self._rarity[other] for other in SYNONYMS.get(term, ()) if other in self._postings}
        return {other: _SYNONYM_WEIGHT * min(rarities.values()) / rarity for other, rarity in rarities.items()}

    def _relatives(self, term: str) -> list[str]:
        """In any language: the compounds that have a term as a part, its own parts, and its other endings."""
        if len(term) < _MIN_PART_LENGTH:
            return []
        is_known = term in self._postings and term.isascii()  # The stemmer has dealt with its endings.
        root = term if is_known else term[: max(_MIN_PART_LENGTH, len(term) - _ENDING_LENGTH)]
        parts = [] if is_known else [p for at in range(_MIN_PART_LENGTH, len(term)) for p in (term[:at], term[-at:])]
        return [*_starting(self._forward, root), *(end[::-1] for end in _starting(self._backward, term[::-1])), *parts]

    def _corrected(self, word: str) -> list[str]:
        """The terms for a word that no tool has: its two halves, as in `workpool`, or its correct spelling."""
        for at in range(3, len(word) - 2):
            if _EXACT + word[:at] in self._postings and (rest := stem(word[at:])) in self._postings:
                return [stem(word[:at]), rest]
        start = (word[:2], _EXACT + word[:2])
        known = [term.removeprefix(_EXACT) for term in self._postings if term.startswith(start)]
        return [stem(meant) for meant in difflib.get_close_matches(word, known, 1, _MIN_SIMILARITY)]


def _starting(terms: Sequence[str], start: str) -> Iterator[str]:
    at = bisect_left(terms, start)
    return takewhile(lambda term: term.startswith(start), terms[at : at + _MAX_RELATIVES])
