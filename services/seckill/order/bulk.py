"""Many rows as one parameter.

A driver spends microseconds of Python on each value that it escapes. A JSON array costs next to nothing to build, and
both databases can read one as a table. This is the only SQL of the ledger that is written for each dialect.
"""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import BigInteger, Connection, Select, String, Subquery, Table, column, text

Columns = tuple[tuple[str, type], ...]


@cache
def _table(dialect: str, columns: Columns) -> Subquery:
    if dialect == "mysql":
        # Wider than any real column, so that a long value is refused there instead of being cut here.
        kinds = {int: "BIGINT", str: "VARCHAR(512) CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin"}
        fields = ", ".join(f"`{name}` {kinds[kind]} PATH '$[{n}]'" for n, (name, kind) in enumerate(columns))
        document = "CONVERT(FROM_BASE64(:rows) USING utf8mb4)"
        sql = f"SELECT * FROM JSON_TABLE({document}, '$[*]' COLUMNS (place FOR ORDINALITY, {fields})) AS j"
    else:
        kinds = {int: "bigint", str: "text"}
        fields = ", ".join(f'CAST(j ->> {n} AS {kinds[kind]}) AS "{name}"' for n, (name, kind) in enumerate(columns))
        document = "CAST(convert_from(decode(:rows, 'base64'), 'UTF8') AS jsonb)"
        sql = f"SELECT place, {fields} FROM jsonb_array_elements({document}) WITH ORDINALITY AS a (j, place)"
    typed = [column(name, BigInteger if kind is int else String) for name, kind in (("place", int), *columns)]
    return text(sql).columns(*typed).subquery("given")


def given(connection: Connection, **columns: type) -> Subquery:
    """A table with these int or str columns, and `place`, which counts from 1. Execute with `rows(...)`."""
    return _table(connection.dialect.name, tuple(columns.items()))


def rows(values: Sequence[Sequence[int | str]]) -> dict[str, str]:
    # Base64 has nothing for a driver to escape, which makes it quicker than the JSON itself.
    return {"rows": b64encode(msgspec.json.encode(values)).decode()}


def probing(query: Select[*tuple[Any, ...]], table: Table, index: str) -> Select[*tuple[Any, ...]]:
    """Makes MySQL look each given row up in the index, whatever its statistics say of a table that is growing fast."""
    return query.prefix_with("STRAIGHT_JOIN", dialect="mysql").with_hint(table, f"FORCE INDEX ({index})", "mysql")
