"""Functions that build, reshape or open arrays, maps and objects, whose parts each keep their own origins."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sqlglot import exp

from airflow_dql_lineage.sql.datatypes import element_of, infer_type, member_of
from airflow_dql_lineage.sql.files import function_name
from airflow_dql_lineage.sql.operands import own_role
from airflow_dql_lineage.sql.repairs import restore_parameters
from airflow_dql_lineage.sql.scope import Scope
from airflow_dql_lineage.sql.stars import Evaluate
from airflow_dql_lineage.sql.subscripts import item_at, literal_key
from airflow_dql_lineage.sql.values import (
    CONSTANT,
    NULL_TYPE,
    ByKey,
    Field,
    Key,
    Role,
    Value,
    array_of,
    as_struct,
    listed_array,
    merge,
)


class _Call:
    """A function's arguments, traced. A lambda is kept apart, since dialects put it first or last."""

    def __init__(self, node: exp.Expr, scope: Scope, evaluate: Evaluate) -> None:
        self.node, self.rules, self._scope, self._evaluate = node, scope.rules, scope, evaluate
        children = list(node.iter_expressions())
        self.function = next((child for child in children if isinstance(child, exp.Lambda)), None)
        self.arguments = [child for child in children if child is not self.function]
        self.values = [evaluate(child, scope) for child in self.arguments]

    def applied(self, items: Sequence[Value]) -> Value:
        """Trace the lambda's body. Parameters past the given items, such as an index, have no origin."""
        if not self.function:
            return CONSTANT
        restore_parameters(self.function)
        names = [self.rules.key_of(parameter) for parameter in self.function.expressions]
        bound = dict.fromkeys(names, CONSTANT) | dict(zip(names, items, strict=False))
        return self._evaluate(self.function.this, self._scope.with_locals(bound))

    def others(self) -> Value:
        """What the arguments after the first add to the result."""
        return merge([CONSTANT, *self.values[1:]]).derived()


def trace_call(node: exp.Expr, scope: Scope, evaluate: Evaluate) -> Value:
    """Trace one of `FUNCTIONS`. Where its parts cannot be told apart, it comes from all its arguments."""
    call = _Call(node, scope, evaluate)
    result = FUNCTIONS[function_name(node)](call) if call.values else None
    value = (result or merge([*call.values, call.applied([])]).derived()).through(own_role(node))
    value.typed = lambda: infer_type(node, dict(zip(map(id, call.arguments), call.values, strict=True)), scope.rules)
    return value


def ranked(struct: Value) -> Value:
    """Give a struct that was picked by comparing whole structs, so that each field orders those after it."""
    if not struct.members:
        return struct
    members, earlier = {}, CONSTANT
    for name, member in struct.members.items():
        members[name] = member.through(Role.IDENTITY, earlier)
        earlier = merge([earlier, member]).used_as(Role.SORT)
    return Value(struct.edges, struct.gap, struct.typed, members)


def _zip(call: _Call) -> Value:
    pairs = zip(call.arguments, call.values, strict=True)
    arrays = [(node, value) for node, value in pairs if not isinstance(node, exp.Boolean | exp.Kwarg)]
    fields = [
        Field(_zipped_name(node, place, call.rules.name), element_of(value, call.rules))
        for place, (node, value) in enumerate(arrays)
    ]
    return array_of(as_struct(fields))


def _zipped_name(array: exp.Expr, place: int, dialect: str) -> str:
    if dialect == "snowflake":
        return f"${place + 1}"
    name = array.output_name if isinstance(array, exp.Column | exp.Dot | exp.Alias) else ""
    if dialect in ("spark", "databricks"):
        return name or str(place)
    return name if dialect == "bigquery" else ""


def _same_items(call: _Call) -> Value:
    return call.values[0].rearranged().through(Role.IDENTITY, call.others())


def _same(call: _Call) -> Value:
    return call.values[0]


def _sorted(call: _Call) -> Value | None:
    item = call.values[0].element
    if not item:
        return None
    if call.function:
        return call.values[0].rearranged().through(Role.IDENTITY, call.applied([item, item]).used_as(Role.SORT))
    return array_of(ranked(item)).through(Role.IDENTITY, call.others())


def _filtered(call: _Call) -> Value | None:
    if not call.function:
        return None
    item = call.values[0].element
    condition = merge([call.applied([item] if item and item.members else []), *call.values[1:]])
    return call.values[0].rearranged().through(Role.IDENTITY, condition.used_as(Role.CONDITIONAL))


def _less_items(call: _Call) -> Value:
    """What is taken out of an array only decides which items stay."""
    taken = merge([CONSTANT, *call.values[1:]]).used_as(Role.CONDITIONAL)
    return call.values[0].rearranged().through(Role.IDENTITY, taken)


def _extreme(call: _Call) -> Value | None:
    item = call.values[0].element
    return ranked(item) if item and item.members and not call.function else None


def _transformed(call: _Call) -> Value | None:
    if not call.function:
        return None
    items = [element_of(array, call.rules) for array in call.values]
    result = call.applied(items).through(Role.TRANSFORMATION)
    # An array whose items the lambda does not read still decides how many results there are.
    read = {column for column, _, _ in result.edges}
    whole = merge([result, *(item for item in items if read.isdisjoint(column for column, _, _ in item.edges))])
    return Value(whole.edges, whole.gap, element=result if result.members else whole)


def _concatenated(call: _Call) -> Value:
    return merge(call.values).rearranged()


def _maps_joined(call: _Call) -> Value | None:
    return merge(call.values) if all(value.entry for value in call.values) else None


def _flattened(call: _Call) -> Value | None:
    inner = call.values[0].element
    return inner.rearranged() if inner and inner.element and len(call.values) == 1 else None


def _appended(call: _Call) -> Value | None:
    array, *items = call.values
    return merge([array, *map(array_of, items)]) if array.element and array.element.members else None


def _collected(call: _Call) -> Value:
    return array_of(merge(call.values))


def _item(call: _Call) -> Value | None:
    container = call.values[0]
    if container.members and call.arguments[-1].is_string:
        return member_of(container, call.arguments[-1].name, call.rules)
    if call.function or not (container.element or container.entry):
        return None
    name = function_name(call.node)
    key = {"array_first": 1, "array_last": -1}.get(name) if len(call.values) == 1 else literal_key(call.arguments[1])
    item = item_at(container, key, 0 if name in ("get", "get_extract") else 1, call.rules)
    # DuckDB gives a map's value in a list.
    is_listed = call.rules.name == "duckdb" and name in ("element_at", "map_extract")
    return (array_of(item) if is_listed else item).through(Role.IDENTITY, call.others())


def _path(call: _Call) -> Value | None:
    """Follow a JSON path as far as the document was built in the query."""
    value, path = call.values[0], call.node.expression
    if not isinstance(path, exp.JSONPath) or len(call.values) > 2:
        return None
    for step in path.expressions[1:]:
        if isinstance(step, exp.JSONPathKey) and isinstance(step.this, str) and (value.members or value.entry):
            value = member_of(value, step.this, call.rules)
        elif isinstance(step, exp.JSONPathSubscript) and isinstance(step.this, int) and value.element:
            value = item_at(value, step.this, 0, call.rules)
        else:
            return value.derived()
    return value


def _object(call: _Call) -> Value | None:
    parts = call.arguments
    if all(isinstance(part, exp.JSONKeyValue) for part in parts):
        pairs = list(zip((part.this for part in parts), call.values, strict=True))
    else:
        pairs = list(zip(parts[::2], call.values[1::2], strict=False))
    if not pairs or not all(key.is_string for key, _ in pairs):
        return None
    value = merge(call.values).derived()
    value.members = ByKey((key.name, member) for key, member in pairs)
    return value


def _object_edited(call: _Call) -> Value | None:
    """Snowflake's ways to add a member to an object built in the query, to drop some, or to keep only some."""
    members, name = call.values[0].members, function_name(call.node)
    keys = call.arguments[1:2] if name == "object_insert" else call.arguments[1:]
    keys = keys[0].expressions if keys and isinstance(keys[0], exp.Array) else keys
    if not members or not all(key.is_string for key in keys):
        return None
    named = {key.name for key in keys}
    kept = ByKey((key, member) for key, member in members.items() if (key in named) == (name == "object_pick"))
    if name == "object_insert":
        kept.update(dict.fromkeys(named, call.values[2]))
    value = merge([CONSTANT, *kept.values()]).derived()
    value.members = kept
    return value


def _map_of(key: Value, value: Value) -> Value:
    entry = as_struct([Field("key", key), Field("value", value)])
    return Value(entry.edges, entry.gap, entry=entry)


def _with_keys(built: Value, keys: Sequence[exp.Expr], value_at: Callable[[int], Value]) -> Value:
    """Let a map's values be found by its keys, if those are all literals."""
    places = {literal_key(key): place for place, key in enumerate(keys)}

    def at(key: Key) -> Value:
        # A warehouse may turn a string into a number to compare them, and the key in `m.Key` comes in lower case.
        place = next((place for own, place in places.items() if str(key) in (str(own), str(own).lower())), None)
        return Value(typed=NULL_TYPE) if place is None else value_at(places.get(key, place))

    built.at = None if None in places else at
    return built


def braced_map(node: exp.Expr, scope: Scope, evaluate: Evaluate) -> Value:
    """Trace `map {'x': a}`."""
    pairs = node.this.expressions
    if not pairs or not all(isinstance(pair, exp.PropertyEQ) for pair in pairs):
        return evaluate(node.this, scope).derived()
    keys = [pair.this.unnest() for pair in pairs]
    values = listed_array([evaluate(pair.expression, scope) for pair in pairs])
    built = _map_of(merge([evaluate(key, scope) for key in keys]).derived(), element_of(values, scope.rules))
    return _with_keys(built, keys, lambda place: item_at(values, place, 0, scope.rules))


def _map_of_arrays(call: _Call) -> Value | None:
    if len(call.values) != 2:
        return None
    built, keys = _map_of(*(element_of(array, call.rules) for array in call.values)), call.arguments[0]
    if not isinstance(keys, exp.Array):
        return built
    return _with_keys(built, keys.expressions, lambda place: item_at(call.values[1], place, 0, call.rules))


def _map_of_rows(call: _Call) -> Value | None:
    return _map_of(*call.values) if len(call.values) == 2 else None


def _map_of_entries(call: _Call) -> Value | None:
    members = element_of(call.values[0], call.rules).members
    if not members or len(members) != 2:
        return None
    built, entries = _map_of(*members.values()), call.arguments[0]
    if not isinstance(entries, exp.Array) or not all(len(entry.expressions) == 2 for entry in entries.expressions):
        return built
    firsts = (entry.expressions[0] for entry in entries.expressions)
    keys = [first.expression if isinstance(first, exp.PropertyEQ) else first.unalias() for first in firsts]
    return _with_keys(
        built, keys, lambda place: member_of(item_at(call.values[0], place, 0, call.rules), "2", call.rules)
    )


def _entries(call: _Call) -> Value | None:
    if not (entry := call.values[0].entry):
        return None
    part = {"map_keys": "key", "map_values": "value"}.get(function_name(call.node))
    return array_of(member_of(entry, part, call.rules) if part else entry)


_NAMES: dict[Callable[[_Call], Value | None], str] = {
    _zip: "zip arrays_zip array_zip list_zip arrayzip",
    _same_items: "array_distinct array_compact array_reverse list_reverse array_slice array_concat_agg",
    _same: "to_variant to_object as_object as_array",
    _sorted: "array_sort sort_array",
    _filtered: "filter array_filter arrayfilter",
    _less_items: "array_except array_remove",
    _extreme: "array_max array_min",
    _transformed: "transform zip_with array_transform list_apply array_map arraymap",
    _concatenated: "array_concat array_union",
    _flattened: "flatten",
    _appended: "array_append array_prepend",
    _collected: "array_unique_agg array_construct_compact grouparray",
    _item: "get get_extract list_extract array_extract list_element array_first array_last element_at arrayelement"
    " get_ignore_case map_extract map_extract_value",
    _maps_joined: "map_concat map_cat",
    _path: "json_extract json_extract_scalar",
    _object: "json_object json_build_object jsonb_build_object object",
    _object_edited: "object_insert object_delete object_pick",
    _map_of_arrays: "map var_map",
    _map_of_rows: "map_agg object_agg",
    _map_of_entries: "map_from_entries",
    _entries: "map_entries map_keys map_values",
}
FUNCTIONS = {name: rule for rule, names in _NAMES.items() for name in names.split()}
"""By the names that `function_name` gives."""
