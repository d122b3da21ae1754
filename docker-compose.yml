# `docker compose up` starts the services. docs/deployment.md has the variables and the trainer's command.
name: hintrl

x-model: &model ${HINTRL_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
x-revision: &revision ${HINTRL_MODEL_REVISION:-main}

x-access: &access
  HINTRL_API_KEY: ${HINTRL_API_KEY:-}
  HINTRL_ALLOWED_HOSTS: reward,hints,inference,dashboard,${HINTRL_ALLOWED_HOSTS:-}

x-variables: &variables
  <<: *access
  HINTRL_REDIS_URL: redis://redis:6379

x-image: &image
  build: {context: ., target: services}
  user: hintrl
  init: true

x-service: &service
  <<: *image
  restart: unless-stopped
  stop_grace_period: 40s

x-probe: &probe
  interval: 5s
  timeout: 10s
  retries: 6
  start_period: 2m

services:
  postgres:
    image: postgres:17.6-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: hintrl
      POSTGRES_PASSWORD: ${HINTRL_POSTGRES_PASSWORD:-hintrl}
    ports: ["127.0.0.1:${HINTRL_POSTGRES_PORT:-5432}:5432"]
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *probe
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, hintrl]

  redis:
    image: redis:8.2.2-alpine
    restart: unless-stopped
    command: [redis-server, --maxmemory, 2gb, --maxmemory-policy, allkeys-lru]
    volumes: [redis:/data]
    healthcheck:
      <<: *probe
      test: [CMD, redis-cli, ping]

  # Our services listen on their container's network. Only this machine's loopback is published, so no key is needed.
  reward:
    <<: *service
    command: [serve, reward, --host, 0.0.0.0, --port, "8101", --allow-no-key]
    environment: *variables
    ports: ["127.0.0.1:8101:8101"]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8101/readyz')"]

  hints:
    <<: *service
    command: [serve, hints, --host, 0.0.0.0, --port, "8102", --allow-no-key]
    environment:
      <<: *variables
      HINTRL_DATABASE_URL: postgresql://hintrl:${HINTRL_POSTGRES_PASSWORD:-hintrl}@postgres:5432/hintrl
      HINTRL_TEACHER_URL: ${HINTRL_TEACHER_URL:-}
      HINTRL_TEACHER_MODEL: ${HINTRL_TEACHER_MODEL:-}
      HINTRL_TEACHER_API_KEY: ${HINTRL_TEACHER_API_KEY:-}
    ports: ["127.0.0.1:8102:8102"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8102/readyz')"]

  dashboard:
    <<: *service
    command: [serve, dashboard, --host, 0.0.0.0, --port, "8104", --allow-no-key]
    environment:
      <<: *access
      HINTRL_DATABASE_URL: postgresql://hintrl:${HINTRL_POSTGRES_PASSWORD:-hintrl}@postgres:5432/hintrl
    ports: ["127.0.0.1:8104:8104"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8104/readyz')"]

  # Runs before vLLM, which is root, so that the model's files belong to our user.
  download:
    <<: *image
    entrypoint: [hf, download]
    command: [*model, --revision, *revision, --include, "*.json", --include, "*.safetensors", --include, "*.txt",
              --include, "*.model", --include, "*.jinja", --include, "*.py"]
    environment:
      HF_TOKEN: ${HF_TOKEN:-}
    volumes: [models:/models]

  # Its control routes take no key, so its port must never be published.
  vllm:
    image: vllm/vllm-openai:v0.35.0
    restart: unless-stopped
    entrypoint: [sh, -c, 'exec vllm serve "$$@" $$VLLM_MORE_ARGS', vllm]
    command: [*model, --revision, *revision, --code-revision, *revision, --port, "8000",
              --logprobs-mode, processed_logprobs, --generation-config, vllm,
              --weight-transfer-config, '{"backend": "sparse_disk"}']
    environment:
      # Uncapped, vLLM takes the whole card. Of two flags with one name, the later one counts.
      VLLM_MORE_ARGS: >-
        --gpu-memory-utilization ${HINTRL_VLLM_SHARE:-0.4} --max-model-len ${HINTRL_VLLM_CONTEXT:-auto}
        ${HINTRL_VLLM_ARGS:-}
      VLLM_SERVER_DEV_MODE: "1"
      VLLM_ALLOW_RUNTIME_LORA_UPDATING: "1"
      VLLM_RELOAD_MODE: direct
      VLLM_NO_USAGE_STATS: "1"
      HF_HOME: /models
      HF_TOKEN: ${HF_TOKEN:-}
    shm_size: 4gb
    volumes: [models:/models, weights:/weights:ro]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["${HINTRL_VLLM_GPU:-0}"], capabilities: [gpu]}]
    depends_on:
      download: {condition: service_completed_successfully}
    healthcheck:
      <<: *probe
      start_period: 20m
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]

  inference:
    <<: *service
    command: [serve, inference, --host, 0.0.0.0, --port, "8103", --allow-no-key]
    environment:
      <<: *variables
      HINTRL_MODEL: *model
      HINTRL_MODEL_REVISION: ${HINTRL_MODEL_REVISION:-}
      HINTRL_TRUST_REMOTE_CODE: ${HINTRL_TRUST_REMOTE_CODE:-false}
      HINTRL_VLLM_URLS: http://vllm:8000
      HINTRL_WEIGHTS_DIR: /weights
      HINTRL_SHARED_DIR: /shared
      HF_TOKEN: ${HF_TOKEN:-}
    ports: ["127.0.0.1:8103:8103"]
    volumes: [models:/models, weights:/weights, shared:/shared:ro]
    depends_on:
      redis: {condition: service_healthy}
      vllm: {condition: service_healthy}
    healthcheck:
      <<: *probe
      start_period: 10m
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8103/readyz')"]

  # docker compose run --rm trainer examples/quickstart.toml
  trainer:
    <<: *image
    build: {context: ., target: trainer}
    profiles: [trainer]
    entrypoint:
      - hintrl
      - train
      - --set=services.reward_url=http://reward:8101
      - --set=services.hints_url=http://hints:8102
      - --set=services.inference_url=http://inference:8103
      - --set=services.weights_dir=/shared
      - --set=audit.url=postgresql://hintrl:${HINTRL_POSTGRES_PASSWORD:-hintrl}@postgres:5432/hintrl
    command: [examples/quickstart.toml]
    environment:
      HINTRL_API_KEY: ${HINTRL_API_KEY:-}
      HF_TOKEN: ${HF_TOKEN:-}
    shm_size: 4gb
    stop_grace_period: 10m # to finish the update and save
    volumes: [models:/models, shared:/shared, runs:/work/runs, ./examples:/work/examples:ro, ./data:/work/data:ro]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["${HINTRL_TRAINER_GPU:-0}"], capabilities: [gpu]}]
    depends_on:
      reward: {condition: service_healthy}
      hints: {condition: service_healthy}
      inference: {condition: service_healthy}

volumes:
  postgres:
  redis:
  models:
  weights:
  shared:
  runs:
