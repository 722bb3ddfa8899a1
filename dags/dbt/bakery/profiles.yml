bakery:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: "{{ env_var('BAKERY_DB', 'bakery.duckdb') }}"
      threads: 2
