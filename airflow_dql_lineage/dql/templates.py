"""Turns the text of a block or notebook cell into plain SQL, and lists the references in it."""

import re
from dataclasses import dataclass, field

# A reference becomes `dql_ref_0.orders`, so that columns can still be qualified with `orders`.
TABLE_MARK = "dql_ref_"
SEMANTIC_MARK = "dql_semantic_"

_PIECES = re.compile(
    r"""
    (?P<kept> --[^\n]* | /\*.*?(?:\*/|\Z) | '[^']*'? | "[^"]*"? | `[^`]*`? )
    | \{\{ \s* (?P<dbt> ref | source ) \s* \( (?P<dbt_arguments> [^{}]{0,500}? ) \) \s* \}\}
    | (?<![\w.$]) (?P<call> ref | @block | @table | @metric | @dimension | @dim | @param )
        \s* \( (?P<arguments> (?: "[^"]{0,500}" | '[^']{0,500}' | [^()'"] ){1,500} ) \)
    | (?P<dropped> \{\{ \s* config\b [^{}]* \}\} | \{\# [^{}]* \#\} )
    | (?: \{\{ [^{}]* \}\} | \$\{ [^{}]* \} | \{ [a-z_]\w* \} )
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_ARGUMENT = re.compile(r"""(?P<key>\w+\s*=\s*)?(?:"(?P<a>[^"]*)"|'(?P<b>[^']*)'|(?P<c>[^,\s][^,]*))""")
_KINDS = {"@dimension": "@dim"}


@dataclass(frozen=True)
class Reference:
    # dbt's `dbt_ref` and `dbt_source`, or DQL's `ref`, `@block`, `@table`, `@metric` and `@dim`.
    kind: str
    name: str
    # dbt's package or source, and a model's version.
    within: str = ""
    version: str = ""


@dataclass
class Template:
    sql: str = ""
    # By the mark that stands for each in `sql`.
    tables: dict[str, Reference] = field(default_factory=dict)
    semantics: dict[str, Reference] = field(default_factory=dict)

    @property
    def is_one_reference(self) -> bool:
        """Whether the text is nothing but one reference.

        A notebook cell may be no more than `@block("name")` or `@metric("name")`.
        """
        return self.sql.strip().partition(".")[0] in (*self.tables, *self.semantics)


def read_template(text: str) -> Template:
    template, marks = Template(), dict[Reference, str]()

    def plain(piece: re.Match[str]) -> str:
        if piece["kept"] or piece["dropped"]:
            return piece["kept"] or ""
        if not (reference := _reference(piece)):
            return " ? "  # A parameter, or the result of another cell.
        if reference.kind in ("@metric", "@dim"):
            mark = marks.setdefault(reference, f"{SEMANTIC_MARK}{len(marks)}_")
            template.semantics[mark] = reference
            return mark
        mark = marks.setdefault(reference, f"{TABLE_MARK}{len(marks)}")
        template.tables[mark] = reference
        name = reference.name.rpartition(".")[2]
        return f"{mark}.{name if name.isidentifier() else 'unnamed'}"

    template.sql = _PIECES.sub(plain, text)
    return template


def _reference(piece: re.Match[str]) -> Reference | None:
    kind = f"dbt_{piece['dbt']}".lower() if piece["dbt"] else (piece["call"] or "").lower()
    names, version = [], ""
    for argument in _ARGUMENT.finditer(piece["dbt_arguments"] or piece["arguments"] or ""):
        value = (argument["a"] or argument["b"] or argument["c"] or "").strip()
        if argument["key"]:
            version = value
        else:
            names.append(value)
    if kind == "@param" or not names:
        return None
    return Reference(_KINDS.get(kind, kind), names[-1], names[0] if len(names) > 1 else "", version)
