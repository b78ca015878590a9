{% snapshot order_history %}
{{ config(target_schema='history', unique_key='id', strategy='timestamp', updated_at='updated_at') }}
select * from {{ source('store', 'orders') }}
{% endsnapshot %}
