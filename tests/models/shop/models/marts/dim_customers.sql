{{ config(contract={'enforced': true}, pre_hook="{{ audit('before') }}", post_hook=["{{ audit('after') }}"]) }}
with counts as (
    select customer_id, {{ count_by('status', var('statuses')) }} from {{ ref('stg_orders') }} group by 1
)
select c.name, c.customer_id, k.name as country, counts.placed_count, counts.shipped_count, counts.returned_count
from {{ ref('stg_customers') }} c
left join {{ ref('countries') }} k on k.code = c.country
left join counts using (customer_id)
