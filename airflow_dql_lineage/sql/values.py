"""What the walk knows of an expression (a Value) and of a set of rows (a Relation)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache


class Role(IntEnum):
    """How an input column takes part. The first three carry its value, each changing it more than the last."""

    IDENTITY = 0
    TRANSFORMATION = 1
    AGGREGATION = 2
    CONDITIONAL = 3
    WINDOW = 4
    JOIN = 5
    FILTER = 6
    GROUP_BY = 7
    SORT = 8

    @property
    def is_direct(self) -> bool:
        return self <= Role.AGGREGATION


Edge = tuple[int, Role, bool]
"""An input column's number, its role, and whether it was hashed on the way."""
Edges = frozenset[Edge]
NO_EDGES: Edges = frozenset()
Key = int | str
NULL_TYPE = "NULL"
AMBIGUOUS = "it reads a name that more than one input may hold"
WIDTH_MISMATCH = "the known columns of an input do not line up with the query"


def combine(outer: Role, inner: Role) -> Role:
    """Give the role of a column that plays `inner` in an expression which itself plays `outer`."""
    return outer if outer > Role.AGGREGATION or outer > inner else inner


def used_as(edges: Edges, role: Role, masked: bool = False) -> Edges:
    """Pass edges through one more step."""
    if role is Role.IDENTITY and not masked:
        return edges
    return frozenset((column, combine(role, inner), masked or hashed) for column, inner, hashed in edges)


class Guess(str):
    """A type that neither a cast nor a schema states."""

    __slots__ = ()


class ByKey(dict[str, "Value"]):
    """The members of an object such as JSON's, which unlike a struct's have no position and may be absent."""


@dataclass(slots=True, eq=False)
class Value:
    """Where a value comes from. Shared between columns, so only its type is ever filled in later."""

    edges: Edges = NO_EDGES
    gap: str | None = None
    """Why the edges are incomplete, if they are."""
    typed: str | Callable[[], str | None] | None = None
    """The type, or a way to work it out: most walks never ask."""
    members: dict[str, Value] | None = None
    """The fields of a struct built in the query, which each have origins of their own."""
    element: Value | None = None
    """Likewise, the items of an array built in the query."""
    entry: Value | None = None
    """Likewise, the entries of a map built in the query, as a struct of `key` and `value`."""
    at: Callable[[Key], Value] | None = None
    """Finds one item, if the query lists the items of an array or the keys of a map. An array's count from 0."""

    @property
    def type(self) -> str | None:
        if callable(self.typed):
            self.typed = self.typed()
        return self.typed

    def through(self, role: Role, others: Value | None = None) -> Value:
        """Pass through a step that keeps the value's shape, and that may also read `others`."""
        others, at = others or CONSTANT, self.at
        return Value(
            used_as(self.edges, role) | others.edges,
            self.gap or others.gap,
            lambda: self.type,
            self.members and type(self.members)((key, one.through(role, others)) for key, one in self.members.items()),
            self.element and self.element.through(role, others),
            self.entry and self.entry.through(role, others),
            (lambda key: at(key).through(role, others)) if at else None,
        )

    def rearranged(self) -> Value:
        """Give an array of these items, in places that are not known."""
        return replace(self, at=None) if self.at else self

    def used_as(self, role: Role) -> Value:
        """Give what this value adds to another by being, say, its condition."""
        return Value(used_as(self.edges, role), self.gap)

    def derived(self, type_: str | None = None) -> Value:
        """Give some part or function of this value."""
        return Value(used_as(self.edges, Role.TRANSFORMATION), self.gap, type_)


CONSTANT = Value()


def merge(values: Sequence[Value]) -> Value:
    """Give a value that may be any one of several, as in a union."""
    if len(values) == 1:
        return values[0]
    merged = Value(
        NO_EDGES.union(*(value.edges for value in values)),
        next((value.gap for value in values if value.gap), None),
        lambda: _common_type(values),
    )
    present = [value for value in values if value.typed != NULL_TYPE]
    structs = [value.members for value in present if value.members]
    if structs and len(structs) == len(present):
        merged.members = _merged_members(structs)
    elements = [value.element for value in present if value.element]
    if elements and len(elements) == len(present):
        merged.element = merge(elements)
    if present and present[0].entry and all(value.entry for value in present):
        merged.entry = merge([value.entry for value in present if value.entry])
    if present and present[0].at and all(value.at for value in present):
        merged.at = cache(lambda key: merge([value.at(key) for value in present if value.at]))
    return merged


def _merged_members(structs: Sequence[dict[str, Value]]) -> dict[str, Value] | None:
    if any(isinstance(struct, ByKey) for struct in structs):
        keys = dict.fromkeys(key for struct in structs for key in struct)
        return ByKey((key, merge([struct[key] for struct in structs if key in struct])) for key in keys)
    if len({len(struct) for struct in structs}) > 1:
        return None
    # The first struct names the fields; the others match by name, or else by position.
    names = structs[0].keys()
    rows = [[struct[name] for name in names] if struct.keys() == names else struct.values() for struct in structs]
    return dict(zip(names, map(merge, zip(*rows, strict=True)), strict=True))


def array_of(item: Value) -> Value:
    """Give an array built in the query, whose items may each be this value."""
    item = item.through(Role.TRANSFORMATION)
    return Value(item.edges, item.gap, element=item)


def listed_array(items: Sequence[Value]) -> Value:
    """Give an array of just these items. A negative place counts from its end."""
    array = array_of(merge(items))

    def at(place: Key) -> Value:
        if isinstance(place, str):
            return merge(items).derived()
        return (
            items[place].through(Role.TRANSFORMATION) if -len(items) <= place < len(items) else Value(typed=NULL_TYPE)
        )

    array.at = at
    return array


def _common_type(values: Iterable[Value]) -> str | None:
    types = [value.type for value in values if value.type != NULL_TYPE] or [NULL_TYPE]
    return max(types, key=lambda one: isinstance(one, Guess)) if len(set(types)) == 1 else None


@dataclass(slots=True, eq=False)
class Field:
    """A column of a relation, or a run of columns whose names are unknown."""

    name: str
    value: Value
    exact: bool = True
    """False if the warehouse makes up the name, so that ours may differ or be empty."""
    hidden: bool = False
    """True if it can be named, but is not part of a star."""
    wildcard: bool = False
    """True for any number of columns, whose names all end in `name`."""
    words: tuple[str, ...] = ()
    """What a made-up name holds, where the warehouse makes it from the expression's text."""
    prevails: bool = False
    """True for the alias of an unnested item, which hides a column of the same name."""


def wildcard(value: Value, suffix: str = "") -> Field:
    return Field(suffix, value, wildcard=True)


def unknown_columns(reason: str) -> Field:
    return wildcard(Value(gap=reason))


def with_distinct_names(fields: Sequence[Field], key: Callable[[str], str] = str) -> list[Field]:
    """Number repeated names as DuckDB does, and name the nameless by position."""
    repeats: dict[str, int] = {}
    distinct = []
    for position, field in enumerate(fields):
        if field.wildcard or field.hidden:
            distinct.append(field)
            continue
        name = base = field.name or f"_col_{position}"
        while key(name) in repeats:
            repeats[key(base)] += 1
            name = f"{base}_{repeats[key(base)]}"
        repeats[key(name)] = 0
        distinct.append(field if name == field.name else Field(name, field.value, exact=False))
    return distinct


def as_struct(fields: Sequence[Field]) -> Value:
    """Pack columns into one value."""
    packed = merge([field.value for field in fields]).derived()
    if not any(field.wildcard for field in fields):
        packed.members = {field.name: field.value for field in with_distinct_names(fields)}
    return packed


def match_wildcards(wildcards: Iterable[Field], name: str) -> Value | None:
    """Find the value of a name that only a run of unknown columns can hold."""
    fits = [field for field in wildcards if name.lower().endswith(field.name.lower())]
    longest = max((len(field.name) for field in fits), default=0)
    return only([field.value for field in fits if len(field.name) in (0, longest)]) if fits else None


def only(candidates: Sequence[Value]) -> Value:
    """Pick among the values that a name may mean, unless the choice matters."""
    first = candidates[0]
    if all(other.edges == first.edges and other.gap == first.gap for other in candidates[1:]):
        return first
    gap = next((value.gap for value in candidates if value.gap), None)
    return Value(gap=gap or AMBIGUOUS)


@dataclass(slots=True, eq=False)
class Relation:
    """Columns in order, and the keys that decided the rows."""

    fields: list[Field]
    keys: Edges = NO_EDGES

    def renamed(self, names: Sequence[str]) -> Relation:
        """Apply a column list, as in `t as z (p, q)`."""
        if not names:
            return self
        shown = [field for field in self.fields if not field.hidden]
        known = known_prefix(shown)
        fields = [Field(name, field.value) for name, field in zip(names, shown[:known], strict=False)]
        rest = shown[len(fields) :]
        if len(names) > known:
            beyond = only([field.value for field in rest]) if rest else Value(gap=WIDTH_MISMATCH)
            fields += [Field(name, beyond) for name in names[known:]]
            rest = [wildcard(beyond)] if beyond.gap else []
        return Relation(fields + rest, self.keys)


def known_prefix(fields: Sequence[Field]) -> int:
    """Count the leading columns, whose positions are certain."""
    return next((index for index, field in enumerate(fields) if field.wildcard), len(fields))
