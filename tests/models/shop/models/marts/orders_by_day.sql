{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key=['day']) }}
select day, status, count(*) as orders {% if var('second', false) %}, 0 as ignored {% endif %}
from {{ ref('stg_orders') }} group by 1, 2
