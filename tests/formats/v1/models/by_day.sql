{{ config(materialized='incremental', partition_by='day') }}
select day, cast(sum(amount) as bigint) as amount from sales where {{ in_window('day') }} group by 1
