{# A comment that names {{ ref('nothing') }} is no dependency. #}
with orders as (select * from {{ source('store', 'orders') }})
select id as order_id, customer_id, status, cast(updated_at as date) as day, updated_at from orders
