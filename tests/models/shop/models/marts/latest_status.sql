{{ config(materialized='incremental', incremental_strategy='merge', unique_key='order_id', on_schema_change='sync_all_columns') }}
select order_id, status, {{ 'day' if var('second', false) else 'customer_id' }} from {{ ref('stg_orders') }}
