models:
  - name: largest
    columns:
      - name: shop
        data_tests:
          - not_null
          - accepted_values:
              values: [north, east]
              config: {severity: warn}
