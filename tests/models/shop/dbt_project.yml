name: shop
version: "1.0"
profile: shop
flags:
  send_anonymous_usage_stats: false

vars:
  statuses: [placed, shipped, returned]
  large_order: 20
  money:
    currency: EUR

on-run-start:
  - "create schema if not exists {{ target.schema }}"
  - "create table if not exists {{ target.schema }}.audit (model varchar, event varchar)"
on-run-end:
  - "insert into {{ target.schema }}.audit values ('all', 'finished')"

models:
  shop:
    +materialized: table
    staging:
      +materialized: view
      +tags: [staging]
      stg_payments:
        +materialized: ephemeral
    marts:
      +schema: marts
  money:
    +schema: finance

seeds:
  shop:
    countries:
      +column_types:
        dialling_code: varchar
