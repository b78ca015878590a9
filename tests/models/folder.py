"""A folder of models beside a dataset, in few words."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import asset_lib as al
from asset_lib.testing.warehouse import Warehouse


@dataclass
class Folder:
    path: Path
    db: Warehouse

    def write(self, files=(), /, **models):
        """Files by path, and models by name."""
        for name, text in {**dict(files), **{f"{name}.sql": text for name, text in models.items()}}.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(dedent(text).lstrip("\n"))
        return self

    def pipeline(self, *resources, **options):
        return self.db.pipeline(*resources, al.models(self.path, **options))

    def run(self, *resources, select=None, **options):
        return self.pipeline(*resources).run(select, **options)

    def actions(self, *resources, **options):
        return {name: each.action for name, each in self.run(*resources, **options).items() if each.action}

    def rows(self, table, columns="*"):
        return sorted(self.db.rows(f"select {columns} from {table}"), key=lambda row: [(v is None, v) for v in row])

    def execute(self, *statements):
        for sql in statements:
            self.db.execute(sql.replace("$.", f"{self.db.dataset}."))


def loaded(name="t", /, *rows, **options):
    return al.resource(list(rows), name=name, **{"write_disposition": "replace", **options})


def configured(select, **settings):
    return "{{ config(" + ", ".join(f"{key}={value!r}" for key, value in settings.items()) + ") }}\n" + select
