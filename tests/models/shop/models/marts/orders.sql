{{ config(materialized='incremental', unique_key='order_id', tags=['daily']) }}
with paid as (select order_id, sum(amount) as amount from {{ ref('stg_payments') }} group by 1)
select
    o.order_id, o.customer_id, o.status, paid.amount, paid.amount >= {{ var('large_order') }} as is_large,
    (select code from {{ ref('money', 'currency') }}) as currency, o.updated_at,
    {{ 'true' if is_incremental() else 'false' }} as came_later
from {{ ref('stg_orders') }} o
left join paid using (order_id)
{% if is_incremental() %}
where o.updated_at > (select max(updated_at) from {{ this }})
{% endif %}
