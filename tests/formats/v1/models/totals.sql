{{ config(materialized='table') }}
select manager, cast(sum(amount) as bigint) as amount from {{ ref('large') }} join {{ ref('managers') }} using (shop) group by 1
