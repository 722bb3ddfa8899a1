snapshots:
  - name: price_history
    description: Every price that a product has had.
    relation: ref('products')
    config:
      schema: history
      unique_key: sku
      strategy: check
      check_cols: [price_cents]
