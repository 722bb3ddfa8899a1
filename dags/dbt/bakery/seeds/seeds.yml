seeds:
  - name: customers
    description: The cafes and hotels that the bakery supplies.
    columns:
      - name: email
        description: Where invoices go.
        config:
          tags: [pii]
  - name: products
    description: The price list.
    columns:
      - name: sku
        data_tests: [unique, not_null]
  - name: orders
    description: One row per order, as the shop's till exports it.
  - name: order_items
    description: One row per product on an order.
