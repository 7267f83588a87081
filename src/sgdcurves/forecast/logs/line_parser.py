"""Which numbers a printed line holds, and what each is called."""

import re
from functools import lru_cache
from typing import NamedTuple

from sgdcurves.forecast.logs.log import BAR, is_evaluation, is_measure, is_rate
from sgdcurves.tables.cells import WRAPPER
from sgdcurves.tables.names import PART_WORDS, part

VALUE, TOTAL, LABEL, IN_BAR, BAR_COUNT, MEAN = range(6)

_WORD = rf"""
    (?!{WRAPPER}|nan\b|inf\b)
    (?:
        (?:step|iter|epoch)(?=\d)
      | [^\W\d](?:[^\W\d]++|[@./-](?=\w)|'s\b|(?<![^\x00-\x7f])\d++)*+
        (?:\ ?\([a-z%/]{{1,10}}\)|\[[a-z%/]{{1,10}}\])?
    )
"""
_TOKEN = re.compile(
    rf"""
    (?P<words>{_WORD}(?:\ {_WORD})*+)
  | (?P<wrapper>{WRAPPER}\[?)
  | (?P<bar>\d++%\ ?\|[^|]{{0,300}}+\||\[[=>.\#\ -]{{5,300}}+\]|[━─╸╺█-▏░-▓]{{3,}}+)
  | (?P<date>\d++(?P<mark>[-/.])\d++(?P=mark)\d++(?:T[\d:.+]++)?)
  | (?P<hour>\d++:\d++(?::\d++(?:[.,]\d++)?|(?![.\d])))
  | (?P<number>
        (?:\d++-(?=\d++(?![.,]\d)))?  # of batches 21-40, the last
        (?P<digits>[-+]?(?:(?:\d++(?:,\d++)*+(?:\.\d++)?|\.\d++)(?:e[-+]?\d++)?|nan\b|inf\b))
        (?:
            (?P<scale>\ ?%|(?-i:[kKMB])\b)
          | \]?\ ?(?:/|of\ )\ *+\[?(?P<total>\d++(?:,\d++)*+)(?![.\d])
        )?
        (?P<unit>[^\W\d][\w/]*+)?
    )
  | (?P<gap>[:=|'"(>\#\t：]++|[\[-]|\ {{2,}}+|(?<=[^\W\d])[,;](?=[-.\d]))
  | (?P<stop>[^\w\ ](?:[.,;]*(?![\d]))?)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_HAS_NUMBER = re.compile(r"\d|nan\b|inf\b", re.IGNORECASE)
_THEN_A_TIME = re.compile(r" \d++:\d++:")  # so that what stands before is a date
_RUNNING_MEAN = re.compile(r" *\( *(?:avg[:=]? *)?(-?\d+\.\d+(?:e[-+]?\d+)?)%?\)", re.IGNORECASE)
_PLAIN_WORD = re.compile(
    r"(?<![\w.])(?!(?:nan|inf|[IWE]\d{4}|mon|tue|wed|thu|fri|sat|sun|[ap]m"
    r"|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b)[^\W\d]\w*+",
    re.IGNORECASE,
)
_GOES_ON = re.compile(r"[ ,.]*+.")
_CLOCKS = {"epoch", "step", "iter", "iteration", "it", "itr", "batch", "update", "globalstep"}
_NO_CLOCK_AFTER = {"per", "max", "total", "best", "warmup", "num", "last", "every", "start", "time"}
_LABELS = {"run", "runid", "runname", "split", "mode", "phase", "model"}
_LINKS = {"is", "was", "of", "at", "after", "on", "in", "for", "reached"}  # "loss is 0.5"
_NO_PART_OF_A_NAME = {
    *("info", "debug", "warning", "warn", "with", "the", "a", "an", "and", "has", "got", "ms"),
    *("s", "sec", "secs", "seconds", "mb", "gb", "it/s", "s/it", "tok/s", "tokens/s", "steps"),
}
_MOST_WORDS, _LONGEST_NAME, _LONGEST_WORDING, _LONGEST_REMEMBERED = 4, 100, 400, 2000


class Field(NamedTuple):
    """A number's place in its line. For a LABEL, `name` is followed by a line end and the text."""

    kind: int
    name: str
    start: int
    end: int


def fields_of(line: str) -> tuple[Field, ...]:
    """The named numbers of a line. Only its shape matters, so that lines can share the work."""
    return (_remembered if len(line) < _LONGEST_REMEMBERED else _fields)(line)


def wording_of(line: str) -> str:
    """A line's words, without its numbers and its date. Lines of one print statement share them."""
    return " ".join(_PLAIN_WORD.findall(line, 0, _LONGEST_WORDING))


def _fields(line: str) -> tuple[Field, ...]:
    return _Line(line).fields() if _HAS_NUMBER.search(line) else ()


_remembered = lru_cache(20_000)(_fields)


class _Line:
    def __init__(self, line: str) -> None:
        self._line = line
        self._found: dict[str, re.Match[str]] = {}
        self._labels: list[Field] = []
        self._bare: list[re.Match[str]] = []  # whole numbers with no name, before the first metric
        self._side = ""  # the last train or val, which holds for the names after it
        self._subject: list[str] = []  # the "loss" of "loss at step 5: 0.3"
        self._measured = False
        self._bar: re.Match[str] | None = None
        self._bar_count: re.Match[str] | None = None

    def fields(self) -> tuple[Field, ...]:
        words, closed = list[str](), False  # closed: a colon or the like has ended the name
        for token in _TOKEN.finditer(self._line):
            kind = token.lastgroup
            if kind == "words":
                words, closed = self._words(token, words, closed), False
            elif kind == "number":
                self._number(token, words)
                words = []
            elif kind == "gap":
                closed = True
            elif kind != "wrapper":
                words = []
            if kind == "bar" and not self._bar:
                self._bar = token
                if self._bare and self._bare[-1]["total"]:
                    self._bar_count = self._bare.pop()
        return (*self._labels, *self._numbers()) if self._found or self._bar_count else ()

    def _words(self, token: re.Match[str], before: list[str], closed: bool) -> list[str]:
        """The words that a number would now be named by."""
        words = token[0].replace(" (", "(").split()
        if closed and before and _plain(before[-1]) in _LABELS:
            sign = self._line[max(0, token.start() - 4) : token.start()].rstrip(" '\"")[-1:]
            if sign in (":", "="):
                self._labels.append(Field(LABEL, f"{before[-1].lower()}\n{words.pop(0)}", 0, 0))
        for word in token[0].replace("(", " ").replace(")", " ").split():
            if word.lower() in PART_WORDS:
                self._side = word
        words = ([] if closed else before) + words[-_MOST_WORDS - 1 :]
        for place in range(len(words) - 1, -1, -1):
            if words[place].lower() in _NO_PART_OF_A_NAME or words[place].endswith(".py"):
                return words[place + 1 :]
        return words[-_MOST_WORDS - 1 :]

    def _number(self, token: re.Match[str], words: list[str]) -> None:
        subject, self._subject = self._subject, []
        last = _plain(words[-1]) if words else ""
        before = words[-2].lower() if len(words) > 1 else ""
        digits, unit = token["digits"].replace(",", "").isdigit(), (token["unit"] or "").lower()
        whole = digits and not unit
        lead = self._line[max(0, token.start() - _LONGEST_NAME) : token.start()].rstrip(" :")
        if lead.endswith(".py"):  # a logger's line of source
            return
        if self._bar and not self._bar_count and token["total"] and not words:
            self._bar_count = token
        elif digits and unit in _CLOCKS and unit != "it":  # 3epoch
            self._found.setdefault(unit, token)
        elif (last == "to" or lead.endswith(("->", "→"))) and is_rate(lead):
            # In "learning rate of group 0 to 0.1", only the last number is a rate.
            self._found = {n: own for n, own in self._found.items() if not n.endswith("group")}
            name = self._name(words)
            self._found[name if is_rate(name) and last == "to" else "learning rate to"] = token
        elif last in _CLOCKS and before not in _NO_CLOCK_AFTER:
            name = "global " * (before == "global") + words[-1].partition("(")[0].lower()
            self._found.setdefault(name, token)
            self._subject = words[:-2] if before in _LINKS else []
        elif (
            last == self._side.lower()
            and len(words) == 1
            and whole
            and _GOES_ON.match(self._line, token.end())
        ):
            self._bare.append(token)  # as in "Train: 3 [50/1251] loss 2.1"
        elif name := self._name(words or subject):
            # A named whole number, such as a line or a process, may stand before the counters.
            self._measured |= (not whole or is_measure(name)) and bool(
                self._bar_count or not self._bar
            )
            self._found[name if name not in self._found else f"{name} {len(self._found) + 1}"] = (
                token
            )
        elif whole and token["scale"] != "%" and not _THEN_A_TIME.match(self._line, token.end()):
            self._bare += [token] * (not self._measured or bool(token["total"] and not self._bare))

    def _name(self, words: list[str]) -> str:
        while words and words[-1].lower() in _LINKS:
            words = words[:-1]
        name = " ".join(words[-_MOST_WORDS:])[-_LONGEST_NAME:]
        return f"{self._side} {name}" if name and self._side and not part(name) else name

    def _numbers(self) -> list[Field]:
        found, bare = self._found, self._bare[-2:]
        clocks = bool(bare) and any(_plain(name) in _CLOCKS for name in found)
        if len(bare) == 2 and not clocks:
            found["epoch"] = bare[0]
        if bare:
            plain = len(bare) == 1 and not clocks and not bare[0]["total"]
            found.setdefault("step" if plain else "count", bare[-1])
        # tqdm's own text ends with its bracket. What follows was printed by the script.
        bar_end = len(self._line) if self._bar_count else 0
        if self._bar and "%" in self._bar[0]:
            bar_end = self._line.find("]", self._bar.end()) + 1 or len(self._line)
        fields = []
        for name, token in found.items():
            in_bar = token.start() < bar_end and _plain(name) not in (*_CLOCKS, "count")
            fields += _spans(IN_BAR if in_bar else VALUE, name, token)
            if self._side and (mean := _RUNNING_MEAN.match(self._line, token.end())):
                fields += [Field(MEAN, name, *mean.span(1))] * is_evaluation(name)
        if self._bar_count and any(field.kind == IN_BAR for field in fields):
            fields += _spans(BAR_COUNT, "count in the bar", self._bar_count)
        elif self._bar_count and "step" not in found:
            fields += _spans(VALUE, BAR, self._bar_count)
        return fields


def _plain(word: str) -> str:
    return word.partition("(")[0].lower().replace("_", "").replace(" ", "")


def _spans(kind: int, name: str, token: re.Match[str]) -> list[Field]:
    end = token.end("scale" if token["scale"] else "digits")
    value = Field(kind, name, token.start("digits"), end)
    return [value, Field(TOTAL, name, *token.span("total"))] if token["total"] else [value]
