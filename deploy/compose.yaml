# One server with local executors, and its Postgres.
#   POSTGRES_PASSWORD=… SLACKWATER_ADMIN_TOKEN=… docker compose -f deploy/compose.yaml up
# Then sign in at http://127.0.0.1:7420 with that token, and create a local group named default.
name: slackwater
services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: slackwater
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    healthcheck:
      # Over TCP, since it answers on its socket while it is still being set up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=slackwater]
      interval: 2s
      retries: 30
    volumes: [postgres:/var/lib/postgresql/data]
    restart: unless-stopped
  server:
    build: { context: .., dockerfile: deploy/Dockerfile }
    # Collects the processes that tasks leave behind.
    init: true
    environment:
      SLACKWATER_DATABASE_URL: postgres://slackwater:${POSTGRES_PASSWORD}@postgres/slackwater
      SLACKWATER_ADMIN_TOKEN: ${SLACKWATER_ADMIN_TOKEN:?choose an admin token}
    ports: ["127.0.0.1:7420:7420"]
    volumes: [server:/data]
    depends_on:
      postgres: { condition: service_healthy }
    stop_grace_period: 15s
    restart: unless-stopped
volumes:
  postgres:
  server:
