name: bakery
version: "1.0.0"
profile: bakery

flags:
  send_anonymous_usage_stats: false

seeds:
  bakery:
    +schema: raw

models:
  bakery:
    staging:
      +schema: staging
      +materialized: view
    marts:
      +schema: marts
      +materialized: table
