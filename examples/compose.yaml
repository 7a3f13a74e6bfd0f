# vLLM on four Sparks. On every box:  IMAGE=your/image-arx MODEL=org/name docker compose up
# The first box by name takes requests on port 8000. docs/spark.md says how to make the image.
# Compose accepts this file, but it has not been run on a cluster.
services:
  vllm:
    image: ${IMAGE:?name an image with vLLM and arx}
    entrypoint: [arx, run, --boxes, "4", --]
    command: [vllm, serve, "${MODEL:?name a model}", --tensor-parallel-size, "4"]
    network_mode: host # arx needs the box's own interfaces
    ipc: host
    devices:
      - /dev/infiniband
    ulimits:
      memlock: -1
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
    volumes:
      - ~/.cache/huggingface:/root/.cache/huggingface
    restart: unless-stopped # when one box fails all stop, and then they meet again
    stop_grace_period: 1m
