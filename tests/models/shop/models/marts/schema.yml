version: 2
models:
  - name: dim_customers
    description: One row a customer.
    columns:
      - {name: customer_id, data_type: integer, constraints: [{type: not_null}]}
      - {name: name, data_type: varchar}
      - {name: country, data_type: varchar}
      - {name: placed_count, data_type: bigint}
      - {name: shipped_count, data_type: bigint}
      - {name: returned_count, data_type: bigint}
  - name: orders
    columns:
      - name: order_id
        data_tests: [unique, not_null]
      - name: status
        description: "{{ doc('status') }}"
        data_tests:
          - accepted_values:
              name: known_status
              arguments: {values: [placed, shipped]}
              config: {severity: warn}
      - name: customer_id
        data_tests:
          - relationships:
              name: known_customer
              arguments: {to: "ref('dim_customers')", field: customer_id}
              config: {error_if: ">5", warn_if: ">0"}
      - name: amount
        data_tests:
          - money.at_least:
              name: no_refunds
              arguments: {floor: 0}
          - whole_number:
              name: whole_amounts
              config: {where: "status != 'returned'"}

unit_tests:
  - name: sums_payments
    model: orders
    overrides:
      macros: {is_incremental: false}
      vars: {large_order: 5}
    given:
      - input: ref('stg_orders')
        rows:
          - {order_id: 1, status: placed}
          - {order_id: 2, status: placed}
      - input: ref('stg_payments')
        format: sql
        rows: select 1 as order_id, 2.5 as amount union all select 1, 3
      - input: ref('currency')
        format: csv
        fixture: currency
    expect:
      rows:
        - {order_id: 1, amount: 5.5, is_large: true, currency: CHF}
        - {order_id: 2, amount: null, is_large: null, currency: CHF}
