# Postgres, a collector and the dashboard. `make compose` writes the .env file and starts them.
x-tokencurve: &tokencurve
  build: .
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  volumes:
    - ./config:/config:ro

x-settings: &settings
  TOKENCURVE_HOME: /config
  TOKENCURVE_DATABASE_URL: postgresql://tokencurve:${POSTGRES_PASSWORD:?run make compose}@postgres/tokencurve

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: tokencurve
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make compose}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tokencurve]
      interval: 2s
      retries: 30

  collector:
    <<: *tokencurve
    command: [collect, --host, 0.0.0.0]
    environment:
      <<: *settings
      TOKENCURVE_TOKEN: ${TOKENCURVE_TOKEN:?run make compose}
      TOKENCURVE_ALERTS__NOTIFY: ${TOKENCURVE_ALERTS__NOTIFY:-}
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:4418:4418
    depends_on:
      postgres:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4418/healthz')"]
      interval: 5s
      retries: 12

  dashboard:
    <<: *tokencurve
    command: [dashboard, --host, 0.0.0.0]
    environment:
      <<: *settings
      PGOPTIONS: -c default_transaction_read_only=on
      TOKENCURVE_DASHBOARD_PASSWORD: ${TOKENCURVE_DASHBOARD_PASSWORD:?run make compose}
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:8501:8501
    depends_on:
      collector:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8501/_stcore/health')"]
      interval: 5s
      retries: 12

volumes:
  postgres:
