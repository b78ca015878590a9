version: 2
sources:
  - name: store
    schema: "{{ env_var('SHOP_SOURCE_SCHEMA', 'landing') }}"
    config:
      loaded_at_field: updated_at
      freshness:
        error_after: {count: 1, period: day}
    tables:
      - name: customers
        columns:
          - name: id
            data_tests: [unique, not_null]
      - name: orders
        identifier: shop_orders
      - name: payments
        config:
          freshness: null
