# docker compose -f docker-compose.yml -f docker-compose.cpu.yml up
services:
  vllm:
    image: vllm/vllm-openai-cpu:v0.35.0-x86_64
    environment:
      VLLM_MORE_ARGS: ${HINTRL_VLLM_ARGS:---dtype float32 --max-model-len 2048 --kv-cache-memory-bytes 2G}
    deploy: !reset null
  trainer:
    deploy: !reset null
