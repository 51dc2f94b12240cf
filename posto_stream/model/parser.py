"""The one parser, for equations, constraints, temporal formulas and queries."""

import math
import re
from collections.abc import Collection, Mapping
from functools import reduce
from typing import NamedTuple, NoReturn

from posto_stream.errors import InputError, printable, suggestion
from posto_stream.model.expression import COMPARISONS, FUNCTIONS, TEMPORAL_PREFIXES, Node, Window

MAX_LENGTH = 20_000
MAX_DEPTH = 200

KEYWORDS = frozenset({"and", "or", "not", "if", "else"})
NAMED_NUMBERS = {"pi": math.pi, "e": math.e, "True": 1.0, "False": 0.0, "true": 1.0, "false": 0.0}

_WORD = r"[^\W\d]\w*"
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<word>(?:(?:math|np|numpy)\.)?{_WORD})"
    r"|(?P<symbol>\*\*|//|->|=[?<>]|[<>=!]=|[-+*/%^<>()\[\],])|(?P<end>\Z)|(?P<stray>.))",
    re.DOTALL,
)
_ALIASES = {
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "fabs": "abs", "ln": "log", "minimum": "min", "maximum": "max",
}  # fmt: skip
_MEANT = {
    "=": "==", "&": "and", "|": "or", "!": "not", "~": "not", "?": "a if c else b",
    "−": "-", "–": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">=", "≠": "!=",
    "=<": "<=", "implies": "->", "AND": "and", "OR": "or", "NOT": "not",
}  # fmt: skip
_TEMPORAL_WORDS = {
    "always": "G", "globally": "G", "eventually": "F", "finally": "F", "next": "X", "until": "U",
    "historically": "H", "once": "O", "since": "S",
}  # fmt: skip
_SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "min": 60.0}

_IMPLIES, _IF, _OR, _AND, _UNTIL, _NOT, _COMPARE, _SUM, _PRODUCT, _SIGN, _POWER = range(1, 12)
_BINDING = {
    "->": _IMPLIES, "if": _IF, "or": _OR, "and": _AND, "U": _UNTIL, "S": _UNTIL,
    **dict.fromkeys(COMPARISONS, _COMPARE), "+": _SUM, "-": _SUM,
    **dict.fromkeys(["*", "/", "//", "%"], _PRODUCT), "^": _POWER, "**": _POWER,
}  # fmt: skip


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


def parse(
    text: str,
    names: Collection[str],
    *,
    calls: Collection[str] = (),
    formula: bool = False,
    constants: Mapping[str, float] | None = None,
) -> Node:
    """Read an expression over `names`, which may call the built-in functions and `calls`.

    With `formula`, it may also hold temporal operators, lists and the query operators P and E, and
    `constants` may stand in time bounds.
    """
    if len(text) > MAX_LENGTH:
        raise InputError(f"the expression is longer than {MAX_LENGTH:,} characters")
    parser = _Parser(text, names, calls, formula, constants or {})
    tree = parser.expression(0)
    if parser.peek().kind != "end":
        parser.unexpected("an operator")
    level = [tree]
    for _ in range(MAX_DEPTH):
        # By identity, since the middle of a comparison chain stands twice.
        level = list({id(arg): arg for node in level for arg in node.args}.values())
    if level:
        problem = f"more than {MAX_DEPTH} operations are nested or in a row; group them in parentheses"
        parser.fail(problem, level[0].column)
    return tree


def is_word(text: str) -> bool:
    """Whether an expression would read this text as one name."""
    return text.isidentifier() and re.fullmatch(_WORD, text) is not None


def error_at(text: str, column: int, problem: str) -> InputError:
    """An error that points at a column of an expression, counting from 1."""
    first = max(0, column - 61)
    before, after = printable(text[first : column - 1]), printable(text[column - 1 : column + 40])
    return InputError(f"column {column}: {problem}\n  {before}{after}\n  {' ' * len(before)}^")


def _unprefixed(word: str) -> str:
    """Only built-in names take a prefix, so `math.e` is never a state named e."""
    return word.rpartition(".")[2]


class _Parser:
    def __init__(
        self,
        text: str,
        names: Collection[str],
        calls: Collection[str],
        formula: bool,
        constants: Mapping[str, float],
    ) -> None:
        self.text, self.names, self.calls = text, names, calls
        self.formula, self.constants = formula, constants
        self.tokens = [
            _Token(kind, match[kind], match.start(kind) + 1)
            for match in _TOKEN.finditer(text)
            if (kind := match.lastgroup)
        ]
        self.position = self.depth = 0

    def peek(self, ahead: int = 0) -> _Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def take(self) -> _Token:
        self.position += 1
        return self.peek(-1)

    def accept(self, text: str) -> bool:
        found = self.peek().text == text
        self.position += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.unexpected(repr(text))

    def fail(self, problem: str, column: int) -> NoReturn:
        raise error_at(self.text, column, problem)

    def unexpected(self, wanted: str) -> NoReturn:
        token = self.peek()
        found = "the end" if token.kind == "end" else repr(token.text)
        self.fail(f"expected {wanted}, found {found}{self.hint(token.text)}", token.column)

    def hint(self, text: str) -> str:
        """For an operator as other languages spell it."""
        if text == "=>":
            return "; write '->' for an implication, or '>='"
        if letter := _TEMPORAL_WORDS.get(text.lower()):
            return f"; write {letter!r}" + ("" if self.formula else ", in a property or a query")
        return f"; write {_MEANT[text]!r}" if text in _MEANT else ""

    def expression(self, floor: int) -> Node:
        """The longest expression whose operators all bind more tightly than `floor`."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"operations are nested more than {MAX_DEPTH} deep", self.peek().column)
        left = self.operand()
        while (binding := _BINDING.get(self.peek().text, 0)) > floor:
            if binding == _UNTIL and not self.formula:
                break
            left = self.comparison(left) if binding == _COMPARE else self.infix(left, binding)
        self.depth -= 1
        return left

    def infix(self, left: Node, binding: int) -> Node:
        _, op, column = self.take()
        if op == "if":
            test = self.expression(_IF)
            self.expect("else")
            return Node("if", (test, left, self.expression(_IF - 1)), column=column)
        window = self.window() if binding == _UNTIL else None
        groups_right = binding in (_IMPLIES, _UNTIL, _POWER)
        right = self.expression(binding - groups_right)
        return Node("^" if op == "**" else op, (left, right), window=window, column=column)

    def comparison(self, left: Node) -> Node:
        links: list[Node] = []
        while self.peek().text in COMPARISONS:
            _, op, column = self.take()
            right = self.expression(_COMPARE)
            if links and any(node.op in COMPARISONS for node in left.walk()):
                self.fail("the middle of a chain of comparisons cannot hold another one", column)
            links.append(Node(op, (left, right), column=column))
            left = right
        return reduce(lambda a, b: Node("and", (a, b), column=b.column), links)

    def operand(self) -> Node:
        kind, text, column = self.peek()
        if kind == "number":
            return Node("number", value=self.literal(), column=column)
        if self.accept("("):
            inner = self.expression(0)
            self.expect(")")
            return inner
        if self.accept("+"):
            return self.expression(_SIGN)
        if self.accept("-"):
            inner = self.expression(_SIGN)
            if inner.op == "number":
                return Node("number", value=-inner.value, column=column)
            return Node("neg", (inner,), column=column)
        if self.accept("not"):
            return Node("not", (self.expression(_NOT),), column=column)
        if self.formula and (node := self.formula_operand()):
            return node
        if kind != "word" or text in KEYWORDS:
            self.unexpected("a number, a name or '('")
        self.take()
        if self.accept("("):
            return self.call(text, column)
        if text in self.names:
            return Node("name", name=text, column=column)
        if _unprefixed(text) in NAMED_NUMBERS:
            return Node("number", value=NAMED_NUMBERS[_unprefixed(text)], column=column)
        self.fail(f"unknown name {text!r}{self.hint(text) or suggestion(text, self.names)}", column)

    def literal(self) -> float:
        if self.peek().kind != "number":
            self.unexpected("a number")
        token = self.take()
        if math.isinf(value := float(token.text)):
            self.fail("this number is too large", token.column)
        return value

    def arguments(self, closing: str) -> tuple[Node, ...]:
        args = [self.expression(0)]
        while self.accept(","):
            args.append(self.expression(0))
        self.expect(closing)
        return tuple(args)

    def call(self, name: str, column: int) -> Node:
        if name in self.calls:
            args, output = self.arguments(")"), 0.0
            if self.accept("["):
                output = self.literal()
                self.expect("]")
            return Node("call", args, value=output, name=name, column=column)
        name = _ALIASES.get(_unprefixed(name), _unprefixed(name))
        wanted = 2 if name in ("pow", "power") else FUNCTIONS.get(name)
        if wanted is None:
            hint = self.hint(name) or suggestion(name, [*self.calls, *FUNCTIONS])
            self.fail(f"unknown function {name!r}{hint}", column)
        args = self.arguments(")")
        if name in ("min", "max", "hypot") and len(args) > 2:
            return reduce(lambda a, b: Node("call", (a, b), name=name, column=column), args)
        if len(args) != wanted:
            self.fail(f"{name} takes {wanted} argument{'s' * (wanted > 1)}, not {len(args)}", column)
        if name not in FUNCTIONS:
            return Node("^", args, column=column)
        return Node("call", args, name=name, column=column)

    def formula_operand(self) -> Node | None:
        """A list, or an operator spelled as one capital. A signal may have such a name too."""
        _, text, column = self.peek()
        following = self.peek(1)
        if self.accept("["):
            return Node("list", self.arguments("]"), column=column)
        threshold = following.text in COMPARISONS - {"==", "!="} and self.peek(3).text == "["
        if (text == "P" and threshold) or (text in ("P", "E") and following.text in ("=?", "[")):
            self.take()
            relation, bound = (self.take().text, self.literal()) if threshold else ("=?", 0.0)
            self.accept("=?")
            self.expect("[")
            inner = self.expression(0)
            self.expect("]")
            return Node(text, (inner,), value=bound, name=relation, column=column)
        opens_operand = following.text in ("(", "[", "not") or (
            following.kind in ("word", "number") and following.text not in (*_BINDING, "else")
        )
        if text in TEMPORAL_PREFIXES and (opens_operand or text not in self.names):
            self.take()
            window = None if text == "X" else self.window()
            return Node(text, (self.expression(_NOT),), window=window, column=column)
        return None

    def window(self) -> Window | None:
        column = self.peek().column
        if not self.accept("["):
            return None
        low, low_unit = self.bound()
        self.expect(",")
        high, high_unit = self.bound()
        self.expect("]")
        # One unit serves both bounds, as in [1,2s].
        low, high = low * (low_unit or high_unit or 1), high * (high_unit or low_unit or 1)
        if not 0 <= low <= high or math.isinf(low):
            self.fail("time bounds must run upwards from 0 or more", column)
        return Window(low, high, seconds=bool(low_unit or high_unit))

    def bound(self) -> tuple[float, float | None]:
        if self.accept("inf"):
            return math.inf, None
        value = self.constants[self.take().text] if self.peek().text in self.constants else self.literal()
        return value, _SECONDS_PER_UNIT[self.take().text] if self.peek().text in _SECONDS_PER_UNIT else None
