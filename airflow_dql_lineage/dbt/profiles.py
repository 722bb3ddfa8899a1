"""Finds profiles.yml as dbt does, and keeps its secrets out of the log."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from airflow_dql_lineage.dbt.env_vars import env_var_calls, env_vars_read
from airflow_dql_lineage.dbt.errors import DbtProfileError
from airflow_dql_lineage.urls import passwords_in

SENSITIVE = r"pass(?:word|wd|phrase)?(?![a-z])|pwd|secret|token|private_key(?!_path)|(?:access|api|account)_?key"
# Airflow's own threshold: masking shorter values would garble the log.
SHORTEST_SECRET = 5
MASK = "***"


def find_profiles_file(given: str | Path | None, project_dir: Path, env: Mapping[str, str]) -> Path:
    if given:
        candidates = [Path(given)]
    elif folder := env.get("DBT_ENGINE_PROFILES_DIR") or env.get("DBT_PROFILES_DIR"):
        candidates = [project_dir / Path(folder).expanduser() / "profiles.yml"]
    else:
        candidates = [project_dir / "profiles.yml", Path(env.get("HOME") or Path.home(), ".dbt", "profiles.yml")]
    for candidate in candidates:
        if candidate.is_file():
            return candidate.absolute()
    raise DbtProfileError(
        f"Missing profile: there is no {' and no '.join(map(str, candidates))}. "
        "Name the file with ProfileConfig(profiles_yml_filepath=...)."
    )


def is_sensitive(name: str) -> bool:
    """Whether a key or a variable is named like a credential."""
    return re.search(SENSITIVE, name, re.IGNORECASE) is not None


def yaml_values(text: str) -> list[tuple[str, yaml.ScalarNode]]:
    """Each value of a YAML text, with the nearest key above it. Aliases are followed. Raises `yaml.YAMLError`."""
    pending: list[tuple[str, yaml.Node]] = [("", document) for document in yaml.compose_all(text, yaml.SafeLoader)]
    found, seen = [], set()
    while pending:
        key, node = entry = pending.pop()
        if entry in seen:
            continue
        seen.add(entry)
        if isinstance(node, yaml.ScalarNode):
            found.append((key, node))
        elif isinstance(node, yaml.MappingNode):
            pending += [(name.value if isinstance(name, yaml.ScalarNode) else "", value) for name, value in node.value]
        else:
            pending += [(key, item) for item in node.value]
    return found


def as_mapping(variables: object) -> Mapping[object, object]:
    """dbt's vars as a mapping, also if they are YAML text. What dbt would refuse comes to an empty one."""
    with suppress(yaml.YAMLError, ValueError):
        variables = yaml.safe_load(variables) if isinstance(variables, str) else variables
    return variables if isinstance(variables, Mapping) else {}


def credentials_in_vars(variables: object) -> set[str]:
    """The lines of all that stands under a key named like a credential, at any depth, and the passwords in URLs."""
    found: list[str] = []
    pending: list[tuple[object, bool]] = [(as_mapping(variables), False)]
    seen = set()  # YAML's aliases can make a loop.
    for value, is_secret in pending:
        if (id(value), is_secret) in seen:
            continue
        seen.add((id(value), is_secret))
        if isinstance(value, Mapping):
            pending += [(item, is_secret or _holds_credential(str(key), item)) for key, item in value.items()]
        elif isinstance(value, list | tuple):
            pending += [(item, is_secret) for item in value]
        elif type(value) is int or isinstance(value, str):
            found += [str(value)] if is_secret else _inside_addresses([str(value)])
    return _long_lines(found)


def _holds_credential(key: str, value: object) -> bool:
    is_count = isinstance(value, int) and "token" in key.lower()  # As in max_tokens.
    return (is_sensitive(key) or "authorization" in key.lower()) and not is_count


def _long_lines(secrets: Iterable[str]) -> set[str]:
    """The secrets' lines that are long enough to mask. They go singly, since the log comes line by line."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    return {line for line in lines if len(line) >= SHORTEST_SECRET}


class LogFilter:
    """Takes the credentials of profiles.yml, of dbt's environment and of its vars out of dbt's output."""

    def __init__(
        self, profiles_text: str, env: Mapping[str, str], set_for_dbt: Iterable[str] = (), dbt_vars: object = None
    ) -> None:
        self.profiles_text, self.env = profiles_text, env
        self._profile_lines = {line.strip() for line in profiles_text.splitlines()}
        for_dbt = {*set_for_dbt, *env_vars_read(profiles_text)}
        for_dbt.update(name for name in env if name.upper().startswith(("DBT_", "MOTHERDUCK_")))
        written = list(_credentials(profiles_text))
        # The variables whose whole value is a credential.
        self.variables = {*filter(is_sensitive, for_dbt), *env_vars_read("\n".join(written))}
        found = [
            *written,
            *(call.default or "" for value in written for call in env_var_calls(value)),
            *(env.get(name, "") for name in self.variables),
            *_inside_addresses([profiles_text, *(env.get(name, "") for name in for_dbt)]),
        ]
        self.secrets = sorted(_long_lines(found) | credentials_in_vars(dbt_vars), key=len, reverse=True)

    def clean(self, line: str) -> str | None:
        """The line as it may be logged, or None if it is a quotation from profiles.yml."""
        quoted = re.fullmatch(r"\s*\d+\s*\| ?(.*)", line)
        if quoted and quoted[1].strip() in self._profile_lines:
            return None
        line = re.sub(r"(Credentials in profile .* invalid: ).*( is not (?:of type|valid))", rf"\1{MASK}\2", line)
        return self.mask(line)

    def mask(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, MASK)
        return text


def _inside_addresses(texts: Iterable[str]) -> Iterator[str]:
    """The credentials in URLs and connection strings, as in md:shop?motherduck_token=..."""
    for text in texts:
        yield from re.findall(rf"(?:{SENSITIVE})\w*=([^\s&;'\"{{]+)", text, re.IGNORECASE)
        yield from (password for password in passwords_in(text) if "{" not in password)


def _credentials(profiles_text: str) -> Iterator[str]:
    try:
        yield from _parsed_credentials(profiles_text)
    except (yaml.YAMLError, RecursionError):
        yield from _credentials_of_broken_file(profiles_text)


def _parsed_credentials(text: str) -> Iterator[str]:
    for key, node in yaml_values(text):
        if is_sensitive(key):
            yield node.value
            # YAML takes an unquoted password that begins with `!` for a tag, which dbt's error then names.
            if node.tag.startswith("!"):
                yield node.tag


def _credentials_of_broken_file(text: str) -> Iterator[str]:
    """The credentials in a file that does not parse, which dbt quotes. Each entry is parsed alone and taken raw."""
    # Any anchor may be what a credential refers to.
    start = rf"(?:(?:{SENSITIVE})\w*['\"]?[ \t]*:|(?<=\s)&[\w-]+(?=\s))"
    for indent, rest, deeper in re.findall(rf"^(?=([ \t]*).*?{start}(.*)((?:\n\1[ \t]+.*)*))", text, re.I | re.M):
        with suppress(yaml.YAMLError, RecursionError):
            yield from _parsed_credentials(f"{indent}password:{rest}{deeper}")
        yield from (line.strip(" \t\r'\"") for line in deeper.splitlines() if not re.match(r"[\s-]*\w+:(\s|$)", line))
    for rest in re.findall(rf"{start}(?=(.*))", text, re.IGNORECASE):
        value = re.sub(r"^\s*(?:[&!]\S+\s+(?=\S))*|\s+#.*", "", rest)
        # In `{key: value, ...}` it ends with its entry. An error names an alias or an anchor without its mark.
        yield from (part.strip(" \t\r'\"").lstrip("*&") for part in (value, re.split(r"[,}]", value)[0]))
