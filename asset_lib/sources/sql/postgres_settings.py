"""The settings of our Postgres sessions, so that what we read does not depend on how the server or role is set up."""

from __future__ import annotations

from asset_lib.errors import ConfigError

_FIXED = {
    "timezone": "UTC",
    "datestyle": "ISO",
    "intervalstyle": "iso_8601",
    "extra_float_digits": 3,
    "bytea_output": "hex",
    "client_encoding": "utf8",
    "standard_conforming_strings": "on",
    "idle_in_transaction_session_timeout": 0,
    "lock_timeout": "2min",
    "row_security": "off",  # a policy then fails the query, where it would have hidden rows
}
HIDDEN_ROWS = "affected by row-level security policy"
"""Part of the server's message when that happens."""


def lift_timeouts(*, local: bool) -> str:
    """A select that lifts the role's and the server's time limits. One that the URL sets is meant for us, and stays."""
    return (
        f"select count(set_config(name, '0', {local})) from pg_settings where source <> 'client' "
        "and name in ('statement_timeout', 'transaction_timeout', 'idle_session_timeout')"
    )


SETTINGS = "; ".join([lift_timeouts(local=True), *(f"set local {name} = '{value}'" for name, value in _FIXED.items())])


def row_security_error(subject: object) -> ConfigError:
    return ConfigError(
        f"{subject} is under row security, which may hide rows from this role. To copy every row, give the role "
        "BYPASSRLS, or a policy `using (true)` on the table. To copy only the rows that its policies show, "
        "use sql_table with allow_row_security=True."
    )
