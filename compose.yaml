# PostgreSQL and a relay, for trying things out. See docs/deploying.md.
name: evtoutbox

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    ports:
      - "127.0.0.1:${POSTGRES_PORT:-5432}:5432"
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # By TCP, since the image first runs a server that listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 30

  relay:
    build: .
    environment:
      EVTOUTBOX_STORE: postgres://postgres@postgres/shop
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
      EVTOUTBOX_TRANSPORT: "${EVTOUTBOX_TRANSPORT:-stdout:}"
      EVTOUTBOX_MIGRATE: "true"
    depends_on:
      postgres:
        condition: service_healthy
    # A stop may take 10 s for publishes, and 5 s more to store their outcomes.
    stop_grace_period: 20s
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]

volumes:
  postgres:
