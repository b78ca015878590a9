"""Loads and models as OpenLineage datasets. Imported only by the OpenLineage provider's calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from airflow.providers.openlineage.extractors import OperatorLineage
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import column_lineage_dataset, output_statistics_output_dataset, schema_dataset

import asset_lib as al
from airflow_provider.outlets import dataset_of


def planned(pipeline: al.Pipeline, steps: Sequence[al.Step]) -> OperatorLineage[Any, Any]:
    """The tables and columns that are known before a run."""
    columns = {al.TableName(table.dataset, table.name): table.columns for step in steps for table in step.tables}
    outputs = [_output(pipeline, table, known) for table, known in columns.items()]
    return OperatorLineage(inputs=_inputs(pipeline, steps), outputs=outputs)


def loaded(pipeline: al.Pipeline, reports: Sequence[al.LoadReport]) -> OperatorLineage[Any, Any]:
    """The tables that were committed, with their columns and the number of rows written."""
    outputs, rows = {}, Counter[al.TableName]()
    for report in reports:
        dataset = dataset_of(pipeline, report.name)
        for table in report.tables.values():
            name = al.TableName(dataset, table.name)
            rows[name] += table.rows_loaded
            statistics = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(rowCount=rows[name])
            outputs[name] = _output(pipeline, name, table.columns, outputStatistics=statistics)
    steps = pipeline.describe([report.name for report in reports])
    return OperatorLineage(inputs=_inputs(pipeline, steps), outputs=list(outputs.values()))


def _inputs(pipeline: al.Pipeline, steps: Iterable[al.Step]) -> list[InputDataset]:
    tables = dict.fromkeys(table for step in steps for table in step.upstream)
    return [InputDataset(*pipeline.destination.lineage_name(*table)) for table in tables]


def _output(
    pipeline: al.Pipeline, table: al.TableName, columns: Sequence[al.ColumnInfo], **output_facets: Any
) -> OutputDataset:
    name_of = pipeline.destination.lineage_name
    fields = [
        schema_dataset.SchemaDatasetFacetFields(name=column.name, type=column.type, description=column.description)
        for column in columns
    ]
    sources = {
        column.name: column_lineage_dataset.Fields(
            [column_lineage_dataset.InputField(*name_of(*source.table), source.name) for source in column.sources]
        )
        for column in columns
        if column.sources
    }
    facets: dict[str, Any] = {"schema": schema_dataset.SchemaDatasetFacet(fields=fields)} if fields else {}
    if sources:
        facets["columnLineage"] = column_lineage_dataset.ColumnLineageDatasetFacet(fields=sources)
    namespace, name = name_of(*table)
    return OutputDataset(namespace=namespace, name=name, facets=facets, outputFacets=output_facets)
