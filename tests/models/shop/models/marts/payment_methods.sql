{{ config(alias='methods') }}
{% set methods = distinct_values(source('store', 'payments'), 'method') %}
select {{ count_by('method', methods) }} from {{ ref('stg_payments') }}
