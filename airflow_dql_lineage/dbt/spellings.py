"""The forms in which a secret can turn up in a text: encoded, in another letter case, or cut short."""

import json
import re
from collections.abc import Callable, Iterator
from os.path import commonprefix
from urllib.parse import quote, quote_plus

from airflow_dql_lineage.dbt.profiles import MASK, SHORTEST_SECRET

LONGEST_WORD = 20
# Warehouses silently cut a name to one of these numbers of bytes: Postgres to 63, and Redshift to 127.
NAME_LIMITS = (63, 127, 255)
# Jinja's `tojson` also escapes these, so that its result is safe in HTML.
_HTML_SAFE = {ord(mark): f"\\u{ord(mark):04x}" for mark in "<>&'"}


def is_plain_word(secret: str) -> bool:
    """Whether the secret is a word such as `analytics`, which a name can hold by chance."""
    return len(secret) <= LONGEST_WORD and secret.isalpha() and (secret[1:].islower() or secret.isupper())


def spellings_of(secret: str) -> set[str]:
    """The secret as given, and as JSON, SQL, a URL and a generic test's name spell it, each in every letter case."""
    raw, as_json = secret.encode(errors="replace"), json.dumps(secret)[1:-1]
    texts = (secret, as_json, as_json.translate(_HTML_SAFE), json.dumps(secret, ensure_ascii=False)[1:-1])
    forms = (
        *texts,
        *(text.replace("'", "''") for text in texts),
        *(encode(raw, safe=safe) for encode in (quote, quote_plus) for safe in ("", "/")),
        re.sub(r"(?a)\W+", "_", secret),
    )
    return {case(form) for form in forms for case in (str, str.lower, str.upper)}


def cut_short(spelling: str, text: str) -> Iterator[str]:
    """The beginnings of the spelling that end a name in the text just where a warehouse cuts names."""
    for found in re.finditer(f"(?={re.escape(spelling[:SHORTEST_SECRET])})", text):
        before, rest = text[: found.start()], text[found.start() :]
        kept = commonprefix([spelling, rest])  # noqa: RUF071 - these are no paths
        if kept == spelling or rest[len(kept) : len(kept) + 1] not in ("", ".", '"'):
            continue
        # The name is the whole text, or one part of a dotted or quoted name.
        for name in (before + kept, re.split(r'[."]', before)[-1] + kept):
            if any(_size(name) <= limit < _size(name + spelling[len(kept)]) for limit in NAME_LIMITS):
                yield kept


def hidden_parts(text: str, masked: str) -> tuple[str, ...]:
    """What a masker has taken out of a text."""
    found = masked != text and re.fullmatch("(.+?)".join(map(re.escape, masked.split(MASK))), text, re.DOTALL)
    return found.groups() if found else ()


def mask_all_but_words(mask: Callable[[str], str], name: str) -> str:
    """Mask a name, and put back each secret that is one plain word."""
    masked = mask(name)
    parts = iter(hidden_parts(name, masked))
    return re.sub(re.escape(MASK), lambda _: part if is_plain_word(part := next(parts, "")) else MASK, masked)


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
