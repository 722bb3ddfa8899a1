"""Finds profiles.yml as dbt does, and keeps its secrets out of the log."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from airflow_dql_lineage.dbt.errors import DbtProfileError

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


def env_vars_read(text: str) -> list[str]:
    return re.findall(r"env_var\(\s*['\"](\w+)", text)


class LogFilter:
    """Takes credentials out of dbt's output. The file is read as text, since dbt quotes it when it does not parse."""

    def __init__(self, profiles_text: str, env: Mapping[str, str], set_for_dbt: Iterable[str] = ()) -> None:
        self._profile_lines = {line.strip() for line in profiles_text.splitlines()}
        secrets = {secret for secret in _secrets(profiles_text, env, set_for_dbt) if len(secret) >= SHORTEST_SECRET}
        self._secrets = sorted(secrets, key=len, reverse=True)

    def clean(self, line: str) -> str | None:
        """The line as it may be logged, or None if it is a quotation from profiles.yml."""
        quoted = re.fullmatch(r"\s*\d+\s*\| ?(.*)", line)
        if quoted and quoted[1].strip() in self._profile_lines:
            return None
        line = re.sub(r"(Credentials in profile .* invalid: ).*( is not (?:of type|valid))", rf"\1{MASK}\2", line)
        return self.mask(line)

    def mask(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text


def _secrets(profiles_text: str, env: Mapping[str, str], set_for_dbt: Iterable[str]) -> Iterator[str]:
    for_dbt = {*set_for_dbt, *env_vars_read(profiles_text)}
    for_dbt.update(name for name in env if name.upper().startswith(("DBT_", "MOTHERDUCK_")))
    variables = {name for name in for_dbt if re.search(SENSITIVE, name, re.IGNORECASE)}
    for value in _sensitive_values(profiles_text):
        variables.update(env_vars_read(value))
        yield value
        yield from re.findall(r"env_var\([^,)]*,\s*['\"](.*?)['\"]", value)
    for name in variables:
        yield from env.get(name, "").splitlines()
    # Inside URLs and connection strings, as in md:shop?motherduck_token=...
    for text in (profiles_text, *(env.get(name, "") for name in for_dbt)):
        yield from re.findall(rf"(?:{SENSITIVE})\w*=([^\s&;'\"{{]+)", text, re.IGNORECASE)
        yield from re.findall(r"://[^\s/:@]*:([^\s/@{]+)@", text)


def _sensitive_values(profiles_text: str) -> Iterator[str]:
    key = rf"(?:{SENSITIVE})\w*['\"]?[ \t]*:[ \t]*"
    for double, single, plain in re.findall(rf"""{key}(?:"(.+?)(?<!\\)"|'(.+?)'(?!\w)|(.+))""", profiles_text, re.I):
        # A plain value ends at a comment, or with its entry in `{key: value, ...}`.
        yield from (double, single, re.sub(r"\s+#.*", "", plain).strip(), re.split(r"[,}]", plain)[0].strip())
    for _, block in re.findall(rf"^( *)\w*{key}[|>].*\n((?:\1 +.*\n?)+)", profiles_text, re.I | re.M):
        yield from map(str.strip, block.splitlines())
