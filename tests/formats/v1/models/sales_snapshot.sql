{{ config(materialized='snapshot', unique_key='id', strategy='check', check_cols=['amount'], enabled=var('has_keys')) }}
select id, amount from sales
