{{ config(materialized='streaming_table') }}
select id, upper(page) as page from visits
