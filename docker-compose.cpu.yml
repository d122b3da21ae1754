# docker compose -f docker-compose.yml -f docker-compose.cpu.yml up
services:
  vllm:
    image: vllm/vllm-openai-cpu:v0.35.0-x86_64
    environment:
      VLLM_MORE_ARGS: >-
        --dtype float32 --kv-cache-memory-bytes 2G --max-model-len ${HINTRL_VLLM_CONTEXT:-2048}
        ${HINTRL_VLLM_ARGS:-}
    deploy: !reset null
  trainer:
    deploy: !reset null
