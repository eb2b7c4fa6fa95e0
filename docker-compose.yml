# Postgres, a collector and the dashboard. docs/configuration.md says how to write the .env file.
x-database: &database
  TOKENCURVE_DATABASE_URL: postgresql://tokencurve:${POSTGRES_PASSWORD:?set it in .env}@postgres/tokencurve

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: tokencurve
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tokencurve]
      interval: 2s
      retries: 30

  collector:
    build: .
    command: [collect, --host, 0.0.0.0]
    restart: unless-stopped
    environment:
      <<: *database
      TOKENCURVE_TOKEN: ${TOKENCURVE_TOKEN:?set it in .env}
      TOKENCURVE_ALERTS__NOTIFY: ${TOKENCURVE_ALERTS__NOTIFY:-}
    ports:
      - 127.0.0.1:4418:4418
    depends_on:
      postgres:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4418/healthz')"]
      interval: 5s
      retries: 12

  dashboard:
    build: .
    command: [dashboard, --host, 0.0.0.0]
    restart: unless-stopped
    environment:
      <<: *database
      TOKENCURVE_DASHBOARD_PASSWORD: ${TOKENCURVE_DASHBOARD_PASSWORD:?set it in .env}
    ports:
      - 127.0.0.1:8501:8501
    depends_on:
      collector:
        condition: service_healthy

volumes:
  postgres:
