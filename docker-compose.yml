# polyp-miv as a service. docs/service.md says how to start it.
# Every service asks for a secret, since any user of the host can reach a container, and before
# Docker Engine 28 so can its neighbours on the network, whichever ports are published.
name: polyp-miv

x-miv: &miv
  build: .
  init: true
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

x-files: &files
  - &workspace workspace:/workspace
  - &models models:/home/miv/.cache
  - &keys keys:/home/miv/keys:ro
  - &data ${MIV_DATA:?Set MIV_DATA to the folder that holds your cohorts}:/data:ro

# Docker may give every container the host's proxy. Patient ids must not go there.
x-direct: &direct
  NO_PROXY: &hosts localhost,127.0.0.1,prefect,scheduler,postgres,${NO_PROXY:-}
  no_proxy: *hosts

# Each is passed on only if it is set, in .env or in the shell.
x-accounts: &accounts
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:
  AWS_CA_BUNDLE:
  HF_TOKEN:
  HF_ENDPOINT:
  HF_HUB_OFFLINE:

# Dask takes work only from those who hold its key, and serves no page but /health.
x-dask: &dask
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: &key /home/miv/keys/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: *key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: *key
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: *key
  DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES: "['distributed.http.health']"
  DASK_DISTRIBUTED__WORKER__HTTP__ROUTES: "['distributed.http.health']"

x-health: &health
  interval: 15s
  timeout: 20s
  retries: 5
  start_period: 2m
  start_interval: 3s

x-worker: &worker
  <<: *miv
  volumes: *files
  depends_on:
    scheduler: {condition: service_healthy}
  environment:
    <<: [*direct, *dask, *accounts]
    # Dask's defaults return memory after every training step, which then faults it in again.
    MALLOC_TRIM_THRESHOLD_: "536870912"
    MALLOC_MMAP_THRESHOLD_: "33554432"
    OMP_NUM_THREADS: ${MIV_WORKER_THREADS:-1}
  healthcheck:
    <<: *health
    test: [CMD, python, -c, "import httpx; httpx.get('http://localhost:8790/health').raise_for_status()"]

services:
  postgres:
    image: postgres:15.14-bookworm
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Run make .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host, localhost, --username, prefect]

  prefect:
    <<: *miv
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      <<: *direct
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?Run make .env}
      PREFECT_SERVER_API_AUTH_STRING: ${MIV_LOGIN:?Run make .env}
      PREFECT_SERVER_LOGS_STREAM_OUT_ENABLED: "true"
      PREFECT_SERVER_LOGS_STREAM_PUBLISHING_ENABLED: "true"
      PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED: events,orphans
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_UI_STATIC_DIRECTORY: /home/miv/ui
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://localhost:4200/api/health').raise_for_status()"]

  serve:
    <<: *miv
    command: [miv, serve, --workspace, /workspace, --inbox, "${MIV_INBOX:-/inbox}", --result, "${MIV_RESULT:-/result}"]
    stop_grace_period: 1m
    volumes:
      - *workspace
      - *models
      - *keys
      - *data
      # Under the host's own paths, since a result names its recordings, and is reviewed there.
      - ${MIV_INBOX:-inbox}:${MIV_INBOX:-/inbox}:ro
      - ${MIV_RESULT:-result}:${MIV_RESULT:-/result}
    depends_on:
      prefect: {condition: service_healthy}
      scheduler: {condition: service_healthy}
    environment:
      <<: [*direct, *dask, *accounts]
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${MIV_LOGIN:?Run make .env}
      PREFECT_RUNNER_SERVER_ENABLE: "true"
      MIV_DASK_SCHEDULER: tls://scheduler:8786
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://localhost:8080/health').raise_for_status()"]

  scheduler:
    <<: *miv
    command:
      - sh
      - -ec
      - |
        umask 077
        if [ ! -s /home/miv/keys/dask.pem ]; then
          openssl req -x509 -newkey rsa:3072 -nodes -days 36500 -subj /CN=polyp-miv -keyout - -out - > /home/miv/keys/new
          mv /home/miv/keys/new /home/miv/keys/dask.pem
        fi
        exec dask scheduler --protocol tls --port 8786 --no-dashboard --dashboard-address 127.0.0.1:8787
    volumes: ["keys:/home/miv/keys"]
    environment:
      <<: [*direct, *dask]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://localhost:8787/health').raise_for_status()"]

  worker:
    <<: *worker
    command: [dask, worker, "tls://scheduler:8786", --nthreads, "1", --memory-limit, "0", --no-dashboard, --dashboard-address, "127.0.0.1:8790"]
    deploy:
      replicas: ${MIV_WORKERS:-2}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: [dask, worker, "tls://scheduler:8786", --nthreads, "1", --memory-limit, "0", --no-dashboard, --dashboard-address, "127.0.0.1:8790", --resources, GPU=1]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

volumes:
  database:
  inbox:
  keys:
  models:
  result:
  workspace:
