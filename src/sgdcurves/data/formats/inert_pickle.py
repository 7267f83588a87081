"""What a pickle describes, as plain data. Nothing that it names is imported or called."""

import pickletools
from dataclasses import dataclass
from typing import Any

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_EMPTY = {"EMPTY_DICT": dict, "EMPTY_LIST": list, "EMPTY_SET": list, "EMPTY_TUPLE": tuple}
_LITERALS = {
    *("BINFLOAT", "BININT", "BININT1", "BININT2", "LONG1"),
    *("BINUNICODE", "BINUNICODE8", "SHORT_BINUNICODE"),
    *("BINBYTES", "BINBYTES8", "SHORT_BINBYTES", "BYTEARRAY8"),
}
_MAPPINGS = ("collections.OrderedDict", "collections.defaultdict")


@dataclass(eq=False, repr=False)
class Call:
    """A call that pickle would make; with no arguments, a mere mention of the name."""

    name: str
    arguments: Any = None
    state: Any = None


def describe(content: bytes) -> Any:
    """Dicts, lists, tuples, numbers and text, with a `Call` for everything else.

    A reference to something outside the pickle is a Call named "persistent".
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def since(start: int) -> list[Any]:
        items, stack[start:] = stack[start:], []
        return items

    for opcode, argument, _ in pickletools.genops(content):
        match opcode.name:
            case name if name in _LITERALS:
                stack.append(argument)
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case name if name in _EMPTY:
                stack.append(_EMPTY[name]())
            case "MARK":
                marks.append(len(stack))
            case "TUPLE" | "FROZENSET":
                stack.append(tuple(since(marks.pop())))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(since(-int(opcode.name[-1]))))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = since(-1 if opcode.name == "APPEND" else marks.pop())
                if isinstance(stack[-1], list):
                    stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = since(-2 if opcode.name == "SETITEM" else marks.pop())
                if isinstance(stack[-1], dict):
                    # Hashing a deeply nested tuple would overflow the C stack.
                    pairs = zip(items[::2], items[1::2], strict=True)
                    stack[-1].update(pair for pair in pairs if isinstance(pair[0], str | int))
            case "GLOBAL":
                stack.append(Call(str(argument).replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Call(".".join(since(-2))))
            case "REDUCE" | "NEWOBJ":
                called, arguments = since(-2)
                stack.append({} if called.name in _MAPPINGS else Call(called.name, arguments))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Call):
                    stack[-1].state = state
            case "BINPERSID":
                stack.append(Call("persistent", stack.pop()))
            case "PROTO" | "FRAME" | "STOP":
                pass
            case name:
                return Call(f"the instruction {name}")
    return stack.pop()
