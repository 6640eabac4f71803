"""A rule's text as data: its action, and its condition as a tree. Nothing in it is ever run as code or as SQL."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rarecut.errors import RarecutError

LONGEST, DEEPEST = 2_000, 30
COMPARISONS = {"=": "=", "==": "=", "!=": "!=", "<>": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_WORDS = ("and", "or", "not", "in", "is", "null", "true", "false")
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.]))
      | (?P<name>[^\W\d]\w*)
      | (?P<column>`(?:[^`]|``)+`)
      | (?P<text>'(?:[^']|'')*'|"(?:[^"]|"")*")
      | (?P<sign><=|>=|<>|!=|==|[<>=()+\-*/,])
    )""",
    re.VERBOSE,
)


class Node(NamedTuple):
    """A column, number, text or truth is a leaf with its `text`, and so is a list. Any other kind joins its `parts`."""

    kind: str
    text: str = ""
    parts: tuple["Node", ...] = ()
    depth: int = 0

    def leaves(self, kind: str) -> Iterator[str]:
        if self.kind == kind:
            yield self.text
        for part in self.parts:
            yield from part.leaves(kind)

    def columns_in(self, name: str) -> Iterator[str]:
        """Those that are looked up in this list."""
        if self.kind == "in" and self.parts[1] == Node("list", name):
            yield self.parts[0].text
        for part in self.parts:
            yield from part.columns_in(name)


class HardRule(NamedTuple):
    """`text` is what the scored table calls it."""

    text: str
    action: str
    condition: Node


@lru_cache(1024)
def parse_rule(text: str) -> HardRule:
    if len(text) > LONGEST:
        raise RarecutError(
            f"The rule {text[:40]!r}... has {len(text):,} characters, and the limit is {LONGEST:,}. "
            "Split it, or put its values in a list."
        )
    action, colon, condition = (part.strip() for part in text.partition(":"))
    if not (action and colon and condition) or re.search(r"['\"`<>=]", action):
        raise RarecutError(f"The rule {text!r} needs an action and a condition, as in 'block: amount > 10000'.")
    return HardRule(f"{action}: {condition}", action, _Parser(text, condition).whole())


class _Parser:
    """By descent, from `or`, which binds least, to a single value."""

    def __init__(self, rule: str, condition: str) -> None:
        self._rule, self._tokens, self._place, self._open = rule, list[Node](), 0, 0
        end = 0
        while end < len(condition):
            if not (match := _TOKEN.match(condition, end)):
                raise self._unreadable(
                    f"it cannot be read from {condition[end:].strip()[:20]!r} on. Put text in 'quotes', and an "
                    "unusual column's name in `backticks`"
                )
            kind, end = str(match.lastgroup), match.end()
            text = match[kind]
            if kind in ("column", "text"):
                text = text[1:-1].replace(text[0] * 2, text[0])
            elif kind == "name":
                kind, text = ("sign", text.lower()) if text.lower() in _WORDS else ("column", text)
            self._tokens.append(Node(kind, text))

    def whole(self) -> Node:
        condition = self._either()
        if self._place < len(self._tokens):
            raise self._expected("'and', 'or' or the end")
        return self._truth(condition)

    def _either(self) -> Node:
        parts = [self._both()]
        while self._take("or"):
            parts.append(self._both())
        return self._joined("or", *map(self._truth, parts)) if parts[1:] else parts[0]

    def _both(self) -> Node:
        parts = [self._negation()]
        while self._take("and"):
            parts.append(self._negation())
        return self._joined("and", *map(self._truth, parts)) if parts[1:] else parts[0]

    def _negation(self) -> Node:
        count = 0
        while self._take("not"):
            count += 1
        test = self._test()
        for _ in range(count):
            test = self._joined("not", self._truth(test))
        return test

    def _test(self) -> Node:
        left = self._sum()
        if sign := self._take(*COMPARISONS):
            test = self._joined(COMPARISONS[sign].removeprefix("!"), self._value(left), self._value(self._sum()))
            if not any(test.leaves("column")):
                raise self._unreadable("one comparison names no column. A column's name takes `backticks`, or none")
            return self._joined("not", test) if COMPARISONS[sign] == "!=" else test
        if self._take("is"):
            is_negated = self._take("not")
            self._require("null")
            test = self._joined("null", self._value(left))
        elif (is_negated := self._take("not")) or self._take("in"):
            if is_negated:
                self._require("in")
            if left.kind != "column":
                raise self._unreadable("only a column can stand before 'in'")
            test = self._joined("in", left, *self._members())
        else:
            return left
        return self._joined("not", test) if is_negated else test

    def _members(self) -> list[Node]:
        if not self._take("("):
            return [Node("list", self._leaf("a list's name, or values in brackets", "column").text)]
        members = [self._literal()]
        while self._take(","):
            members.append(self._literal())
        self._require(")")
        return members

    def _sum(self) -> Node:
        total = self._product()
        while sign := self._take("+", "-"):
            total = self._joined(sign, self._value(total), self._value(self._product()))
        return total

    def _product(self) -> Node:
        product = self._single()
        while sign := self._take("*", "/"):
            product = self._joined(sign, self._value(product), self._value(self._single()))
        return product

    def _single(self) -> Node:
        if self._take("("):
            self._open += 1
            self._require_shallow(self._open)
            inner = self._either()
            self._require(")")
            self._open -= 1
            return inner
        if any(token.kind == "column" for token in self._tokens[self._place : self._place + 1]):
            return self._leaf("a column", "column")
        return self._literal("a column or a value")

    def _literal(self, wanted: str = "a number or a 'text'") -> Node:
        if word := self._take("true", "false"):
            return Node("truth", word)
        if self._take("null"):
            raise self._unreadable("nothing equals null. Write 'is null' or 'is not null'")
        if self._take("-"):
            return Node("number", "-" + self._leaf("a number", "number").text)
        return self._leaf(wanted, "number", "text")

    def _truth(self, node: Node) -> Node:
        """A column may stand alone, if it holds true and false."""
        if node.kind == "column":
            return self._joined("true", node)
        if not _is_test(node):
            raise self._unreadable("a value stands where a comparison should. Write one such as amount > 10000")
        return node

    def _value(self, node: Node) -> Node:
        if _is_test(node):
            raise self._unreadable("a comparison stands where a value should. Join comparisons with 'and' or 'or'")
        return node

    def _joined(self, kind: str, *parts: Node) -> Node:
        self._require_shallow(depth := 1 + max(part.depth for part in parts))
        return Node(kind, "", parts, depth)

    def _require_shallow(self, depth: int) -> None:
        if depth > DEEPEST:
            raise self._unreadable(f"it nests more than {DEEPEST} deep, which is the limit. Split it into several")

    def _take(self, *signs: str) -> str:
        """The next token if it is one of these, and else nothing."""
        for token in self._tokens[self._place : self._place + 1]:
            if token.kind == "sign" and token.text in signs:
                self._place += 1
                return token.text
        return ""

    def _require(self, sign: str) -> None:
        if not self._take(sign):
            raise self._expected(repr(sign))

    def _leaf(self, wanted: str, *kinds: str) -> Node:
        if self._place == len(self._tokens) or self._tokens[self._place].kind not in kinds:
            raise self._expected(wanted)
        self._place += 1
        return self._tokens[self._place - 1]

    def _expected(self, wanted: str) -> RarecutError:
        found = f"has {self._tokens[self._place].text!r}" if self._place < len(self._tokens) else "ends"
        return self._unreadable(f"it {found} where it needs {wanted}")

    def _unreadable(self, cause: str) -> RarecutError:
        return unusable(self._rule, cause)


def _is_test(node: Node) -> bool:
    return bool(node.parts) and node.kind not in ("+", "-", "*", "/")


def unusable(rule: str, cause: str) -> RarecutError:
    shown = rule if len(rule) <= 200 else f"{rule[:200]}..."
    return RarecutError(
        f"The rule {shown!r} cannot be used: {cause.removesuffix('.')}{'' if cause[-1] == '?' else '.'}"
    )
