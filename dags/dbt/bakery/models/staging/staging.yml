models:
  - name: stg_customers
    description: Customers, with tidy names.
    columns:
      - name: customer_id
        data_tests: [unique]
      - name: email
        data_tests:
          - not_null:
              config:
                severity: warn
  - name: stg_orders
    description: Orders that were not cancelled.
    columns:
      - name: customer_id
        data_tests:
          - relationships:
              arguments:
                to: ref('stg_customers')
                field: customer_id
