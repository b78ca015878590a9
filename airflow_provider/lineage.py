"""A load as OpenLineage datasets. Imported only by the OpenLineage provider's calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from airflow.providers.openlineage.extractors import OperatorLineage
from openlineage.client.event_v2 import OutputDataset
from openlineage.client.facet_v2 import output_statistics_output_dataset, schema_dataset

import asset_lib as al


def planned(pipeline: al.Pipeline, steps: Iterable[al.Step]) -> OperatorLineage[Any, Any]:
    """The tables and columns that are known before a run."""
    columns = {table.name: table.columns for step in steps for table in step.tables}
    return OperatorLineage(outputs=[_dataset(pipeline, name, known) for name, known in columns.items()])


def loaded(pipeline: al.Pipeline, reports: Iterable[al.LoadReport]) -> OperatorLineage[Any, Any]:
    """The tables that were committed, with their columns and the number of rows written."""
    outputs, rows = {}, Counter[str]()
    for table in (table for report in reports for table in report.tables.values()):
        rows[table.name] += table.rows_loaded
        statistics = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(rowCount=rows[table.name])
        outputs[table.name] = _dataset(pipeline, table.name, table.columns, outputStatistics=statistics)
    return OperatorLineage(outputs=list(outputs.values()))


def _dataset(pipeline: al.Pipeline, table: str, columns: Sequence[al.ColumnInfo], **facets: Any) -> OutputDataset:
    namespace, name = pipeline.destination.lineage_name(pipeline.dataset, table)
    fields = [
        schema_dataset.SchemaDatasetFacetFields(name=column.name, type=column.type, description=column.description)
        for column in columns
    ]
    schema: dict[str, Any] = {"schema": schema_dataset.SchemaDatasetFacet(fields=fields)} if fields else {}
    return OutputDataset(namespace=namespace, name=name, facets=schema, outputFacets=facets)
