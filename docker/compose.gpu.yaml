# Goes with compose.yaml:
#   HF_TOKEN=... SAYLINE_API_KEY=... docker compose -f docker/compose.yaml -f docker/compose.gpu.yaml up
services:
  sayline:
    image: sayline:cuda
    build:
      args: {KIND: cuda}
    environment:
      SAYLINE_ENGINE: orpheus
      SAYLINE_GPUS: all
      HF_TOKEN: ${HF_TOKEN:-}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
