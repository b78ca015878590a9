{{ config(materialized='incremental') }}
select count(*) as visits from visits
