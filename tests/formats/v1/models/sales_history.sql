{{ config(materialized='scd2', unique_key='id', enabled=var('has_keys')) }}
select id, amount from sales
