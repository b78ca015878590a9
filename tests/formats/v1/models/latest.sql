{{ config(materialized='incremental', unique_key='id', enabled=var('has_keys')) }}
select id, amount from sales
