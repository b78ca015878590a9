"""Evaluates a select on a Spark Connect server, over the very files that a session sees. Spark writes nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce

import grpc
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.connect.client.retries import DefaultPolicy
from pyspark.sql.connect.session import SparkSession

from asset_lib.destinations.duckdb.dialect import quote
from asset_lib.destinations.lake.address import Address
from asset_lib.destinations.lake.session import LakeSession
from asset_lib.destinations.lake.spark_sql import translate
from asset_lib.errors import DestinationError
from asset_lib.schema.description import TableName

_SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
}
_TYPES = {"text": "string", "bool": "boolean"}
_SIGNED = ("tinyint", "smallint", "integer", "float")
_RETRYABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.ABORTED)
_RETRIES = 3  # the client's own default waits ten minutes, and the host retries anyway


def evaluate(session: LakeSession, select: str, reads: Mapping[TableName, LakeSession]) -> str:
    """Returns a select of Spark's rows, with the names and types that DuckDB would have given them."""
    columns = session.columns_of(select)
    views = {table: f"_al_input_{number}" for number, table in enumerate(reads)}
    sql = translate(select, {table: owner.columns(table.name) for table, owner in reads.items()}, views)
    with _connected(session.pinned.store.address) as spark:
        for table, owner in reads.items():
            _frame(spark, owner, table.name).createOrReplaceTempView(views[table])
        result = spark.sql(sql)
        rows = result.toDF(*(f"c{number}" for number in range(len(result.columns)))).toArrow()
    return _typed(session, rows, columns)


@contextmanager
def _connected(address: Address) -> Iterator[SparkSession]:
    """A session of its own, which leaves alone any that the process has."""
    try:
        spark = SparkSession(address.options["spark"])
        try:
            spark.client.set_retry_policies([DefaultPolicy(max_retries=_RETRIES)])
            for name, value in _SETTINGS.items():
                spark.conf.set(name, value)
            yield spark
        finally:
            spark.stop()
    except (PySparkException, grpc.RpcError) as error:
        code = error.getGrpcStatusCode() if hasattr(error, "getGrpcStatusCode") else None
        # Some failures of the connection come with no status.
        retryable = code in _RETRYABLE or "RETRIES_EXCEEDED" in str(error) or isinstance(error, grpc.RpcError)
        text = address.masked(str(error).partition("JVM stacktrace")[0].strip())
        raise DestinationError(f"Spark: {text}", retryable=retryable) from None


def _name(column: str) -> str:
    return "`" + column.replace("`", "``") + "`"


def _frame(spark: SparkSession, session: LakeSession, name: str) -> DataFrame:
    """Reading files, not the table, is what pins it: Spark needs no catalog, and cannot see a later commit."""
    table, dataset = session.open(name), session.pinned
    definition = table.definition
    stand_ins = {column: dataset.stored_as.get(type_, type_) for column, type_ in definition.columns.items()}
    stored = {column: _TYPES.get(type_, type_) for column, type_ in stand_ins.items()}
    # An interval is stored as a number, and must not be read as one. A select that uses it fails by name.
    shown = {c: t if t in _SIGNED else stored[c] for c, t in definition.columns.items() if t != "interval"}
    in_path = {} if dataset.format.self_contained else definition.partition_columns
    groups: dict[tuple[str | None, ...], list[str]] = {}
    for file in table.files:
        values = tuple(file.partition[number] for number in in_path.values())
        groups.setdefault(values, []).append(file.under(session.folder(name)))
    if not groups:
        return spark.range(0).selectExpr(*(f"cast(null as {type_}) as {_name(c)}" for c, type_ in shown.items()))
    schema = ", ".join(f"{_name(column)} {stored[column]}" for column in shown if column not in in_path)
    frames = []
    for values, paths in groups.items():
        given = {c: "null" if v is None else f"x'{v.encode().hex()}'" for c, v in zip(in_path, values, strict=True)}
        sources = {c: f"cast({given[c]} as string)" if c in given else _name(c) for c in shown}
        # The option turns off the guessing of columns from folders' names.
        files = spark.read.schema(schema).option("recursiveFileLookup", "true").parquet(*paths)
        frames.append(files.selectExpr(*(f"cast({sources[c]} as {t}) as {_name(c)}" for c, t in shown.items())))
    while len(frames) > 1:  # in pairs, since a server limits how deep a plan may nest
        frames = [reduce(lambda a, b: a.union(b), frames[at : at + 2]) for at in range(0, len(frames), 2)]
    return frames[0]


def _typed(session: LakeSession, rows: pa.Table, columns: Mapping[str, str]) -> str:
    if rows.num_columns != len(columns):
        raise DestinationError(f"Spark gives {rows.num_columns} columns, and DuckDB these: {', '.join(columns)}.")
    relation = session.scratch_name()
    session.connection.register(relation, rows)
    values = []
    arriving = session.columns_of(f"select * from {relation}").items()
    for (source, found), (name, type_) in zip(arriving, columns.items(), strict=True):
        value = f"cast({source} as {type_})"
        changed = f"select 1 from {relation} where cast({value} as {found}) is distinct from {source} limit 1"
        if found not in (type_, "VARCHAR") and type_ != "DOUBLE" and session.value(changed):
            raise DestinationError(
                f"Spark gives {name} as {found.lower()}, with values that DuckDB's {type_.lower()} would change. "
                "Cast it in the select."
            )
        values.append(f"{value} as {quote(name)}")
    return f"select {', '.join(values)} from {relation}"
