"""How many requests a model sends to a distant Postgres."""

from tests.models.folder import configured
from tests.relay import relaying

MODELS = 10


def test_a_table_model_takes_few_round_trips(on_postgres, postgres):
    def round_trips(value):
        first = configured(f"select {value} as n", materialized="table")
        later = {f"m{n}": configured(f"select n from m{n - 1}", materialized="table") for n in range(1, MODELS)}
        pipeline = on_postgres.write(m0=first, **later).pipeline()
        with relaying(postgres.port) as relay:
            pipeline.with_destination(postgres.url().replace(f":{postgres.port}", f":{relay.port}")).run()
        assert relay.connections == 1
        return relay.round_trips / MODELS

    built, unchanged, rebuilt = round_trips(1), round_trips(1), round_trips(2)
    assert built <= 11
    assert unchanged <= 9
    assert rebuilt <= 18
