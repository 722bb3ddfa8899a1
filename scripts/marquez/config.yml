# scripts/servers sets these variables, and Marquez fills them in.
server:
  applicationConnectors:
    - type: http
      bindHost: 127.0.0.1
      port: ${MARQUEZ_PORT}
      # As in Marquez's image, so that both accept the same requests.
      httpCompliance: RFC7230_LEGACY
  adminConnectors:
    - type: http
      bindHost: 127.0.0.1
      port: ${MARQUEZ_ADMIN_PORT}
  requestLog:
    appenders: []

db:
  driverClass: org.postgresql.Driver
  url: jdbc:postgresql://127.0.0.1:${PGPORT}/marquez
  user: ${PGUSER}
  password: "${PGPASSWORD}"
  initialSize: 2
  minSize: 2
  maxSize: 16

migrateOnStartup: true

graphql:
  enabled: false

search:
  enabled: false
