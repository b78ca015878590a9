{% set start = "date '2023-12-30'" %}
select
    day,
    {% for part in ['hour', 'day', 'week', 'month', 'quarter', 'year'] %}
    {{ dbt.datediff(start, 'day', part) }} as {{ part }}s_since,
    {{ dbt.dateadd(part, 2, 'day') }} as in_two_{{ part }}s,
    {% endfor %}
    {{ dbt.last_day('day', 'month') }} as month_end,
    cast({{ dbt.date_trunc('month', 'day') }} as date) as month_start,
    {{ dbt.hash(dbt.concat(['order_id', "'-'", 'status'])) }} as order_key,
    {{ dbt.split_part('status', "'p'", 1) }} as before_p,
    {{ dbt.cast(dbt.length('status'), dbt.type_bigint()) }} as letters,
    {{ dbt.right(dbt.replace('status', "'e'", "'E'"), 2) }} as ending,
    {{ dbt.position("'e'", 'status') }} as first_e,
    {{ adapter.get_columns_in_relation(ref('stg_orders')) | length }} as upstream_columns
from {{ ref('stg_orders') }}
