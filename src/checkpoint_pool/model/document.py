"""Reads YAML into typed records, with errors that give the line, the key and the expected form.

Scalars stay text until a field's type reads them, so a partition may be named `no` or `2024`.
"""

import difflib
import types
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any, Union, cast, get_args, get_origin, get_type_hints

import msgspec
import yaml

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.limits import MOST_SETTINGS
from checkpoint_pool.model.units import parse_count

_NULL = "tag:yaml.org,2002:null"
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _parse_truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise Refused(f"{text!r} is neither true nor false")
    return _TRUTH[text.lower()]


_SCALARS: dict[object, Callable[[str], object]] = {str: str, int: parse_count, bool: _parse_truth}


def read[T](data: bytes, record: type[T]) -> T:
    try:
        root = _composed(data)
        if _size(root, {}) > MOST_SETTINGS:
            raise Refused(f"with its aliases written out it has more than {MOST_SETTINGS:,} values: use fewer")
        return cast(T, _value(root, record, ""))
    except RecursionError:
        raise Refused("it is nested too deeply") from None


def _composed(data: bytes) -> yaml.Node:
    try:
        root = yaml.compose(data, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Refused(f"line {line}: {_syntax_problem(error)}") from None
    except yaml.YAMLError as error:
        raise Refused(f"not readable as text ({str(error).splitlines()[0]}): save it as UTF-8") from None
    except ValueError, OverflowError:  # PyYAML lets these out of an escape such as "\UFFFFFFFF".
        raise Refused("a number in a `\\` escape or a `%` line is out of range") from None
    if root is None:
        raise Refused("the file is empty")
    return root


def _size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    """Aliases of aliases let a few lines stand for billions of values."""
    if node not in known:
        known[node] = 1
        if isinstance(node, yaml.ScalarNode):
            known[node] += node.value.count(",")
        else:
            members = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            known[node] += sum(_size(member, known) for member in members)
    return known[node]


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    if "'\\t'" in str(error.problem):
        return "a tab is not allowed: use spaces"
    if error.problem == "mapping values are not allowed here":
        return "expected `key: value`: check the indent, and that a plain space follows the `:` here and above"
    return ", ".join(filter(None, [error.context, error.problem]))


def _wrong(node: yaml.Node, key: str, problem: object) -> Refused:
    return Refused(f"line {node.start_mark.line + 1}: {key + ': ' if key else ''}{problem}")


def _value(node: yaml.Node, kind: Any, key: str) -> object:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (types.UnionType, Union):
        return None if node.tag == _NULL else _value(node, arguments[0], key)
    if origin is tuple:
        return tuple(_value(item, arguments[0], key) for item in _items(node))
    if origin is dict:
        return {
            _scalar(name, arguments[0], key): _value(value, arguments[1], f"{key}.{name.value}")
            for name, value in _pairs(node, key)
        }
    if origin is Annotated or kind in _SCALARS:
        return _scalar(node, kind, key)
    return _record(node, kind, key)


def _scalar(node: yaml.Node, kind: Any, key: str) -> object:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise _wrong(node, key, "expected one value")
    try:
        return (get_args(kind)[1] if get_origin(kind) is Annotated else _SCALARS[kind])(node.value.strip())
    except Refused as error:
        raise _wrong(node, key, error) from None


def _items(node: yaml.Node) -> list[yaml.Node]:
    """A list may also be written as in slurm.conf: `spare,backup`."""
    if isinstance(node, yaml.ScalarNode) and not node.style:
        return [yaml.ScalarNode(node.tag, item.strip(), node.start_mark) for item in node.value.split(",")]
    return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]


def _pairs(node: yaml.Node, key: str, merging: tuple[yaml.Node, ...] = ()) -> list[tuple[yaml.Node, yaml.Node]]:
    if isinstance(node, yaml.ScalarNode) and not node.value:
        return []
    if not isinstance(node, yaml.MappingNode):
        raise _wrong(node, key, "expected lines of the form `key: value`")
    if node in merging:
        raise _wrong(node, key, "`<<` merges these lines into themselves")
    pairs = {}
    for name, value in node.value:
        text = _scalar(name, str, key)
        if text in pairs:
            raise _wrong(name, key, f"{text!r} is given twice: remove one")
        pairs[text] = (name, value)
    if "<<" in pairs:
        for source in _items(pairs.pop("<<")[1]):
            for name, value in _pairs(source, key, (*merging, node)):
                pairs.setdefault(name.value.strip(), (name, value))
    return list(pairs.values())


def _record(node: yaml.Node, record: type[msgspec.Struct], key: str) -> object:
    kinds = get_type_hints(record, include_extras=True)
    fields = msgspec.structs.fields(record)
    values = {}
    # A record may be written as its first field alone.
    if isinstance(node, yaml.ScalarNode) and node.value and fields[0].required and kinds[fields[0].name] is str:
        return record(node.value)
    for name, value in _pairs(node, key):
        if name.value not in kinds:
            nearest = difflib.get_close_matches(name.value, kinds, n=1)
            advice = f"did you mean {nearest[0]!r}?" if nearest else f"the keys are {', '.join(kinds)}"
            raise _wrong(name, key, f"unknown key {name.value!r}: {advice}")
        values[name.value] = _value(value, kinds[name.value], f"{key}.{name.value}".lstrip("."))
    for field in fields:
        if field.required and field.name not in values:
            raise _wrong(node, key, f"the key {field.name!r} is missing")
    try:
        return record(**values)
    except Refused as error:
        raise _wrong(_subject(node, str(error)), key, error) from None


def _subject(node: yaml.Node, complaint: str) -> yaml.Node:
    """A record's own checks begin with the key at fault, such as `pools.fast.stores:`."""
    found = node
    for step in complaint.partition(":")[0].split("."):
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        found, node = next((pair for pair in pairs if pair[0].value == step), (found, node))
    return found
