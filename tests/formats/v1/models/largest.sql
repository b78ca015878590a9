{{ config(materialized='materialized_view') }}
select shop, max(amount) as amount from sales group by shop
