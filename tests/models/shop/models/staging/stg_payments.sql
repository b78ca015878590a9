select order_id, method, {{ money.from_cents('cents') }} as amount from {{ source('store', 'payments') }}
