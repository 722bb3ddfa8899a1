models:
  - name: order_lines
    description: One row per product sold, with its revenue and cost.
    config:
      meta:
        owner: Analytics
    columns:
      - name: revenue
        description: In pounds, at list price.
        data_tests: [not_null]
  - name: daily_sales
    description: Revenue and margin per day.
    config:
      tags: [daily]
      meta:
        owner: Finance
    columns:
      - name: order_date
        data_tests: [unique]
  - name: customer_value
    description: What each customer has spent so far.
    config:
      meta:
        owner: Sales
    columns:
      - name: customer_id
        data_tests: [unique]

exposures:
  - name: morning_report
    type: dashboard
    description: Yesterday's takings and the best customers.
    owner:
      name: Finance
    depends_on:
      - ref('daily_sales')
      - ref('customer_value')
