# Build from the root of the checkout. KIND is cpu, cuda or trtllm:
#   docker build -f docker/Dockerfile --build-arg KIND=cuda -t sayline:cuda .
ARG KIND=cpu

FROM python:3.12-slim-bookworm AS wheel
WORKDIR /src
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel . \
    && cp constraints.txt docker/trtllm-constraints.txt /wheel


FROM python:3.12-slim-bookworm AS cpu
RUN --mount=from=wheel,source=/wheel,target=/wheel python -m venv /opt/sayline \
    && /opt/sayline/bin/pip install --no-cache-dir -c /wheel/constraints.txt /wheel/*.whl


# The wheels bring the CUDA libraries. The container's runtime brings the driver, which must be 580
# or later.
FROM python:3.12-slim-bookworm AS cuda
# Triton compiles a launcher for each kernel when it first runs.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel,source=/wheel,target=/wheel python -m venv /opt/sayline \
    && /opt/sayline/bin/pip install --no-cache-dir -c /wheel/constraints.txt \
        "$(echo /wheel/*.whl)[cuda,higgs]"
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility


# TensorRT-LLM pins other versions than Sayline locks, so the engine has an environment of its own.
# The base image is for CUDA 13.1, and so for driver 590 or later.
FROM nvidia/cuda:13.1.0-devel-ubuntu24.04 AS trtllm
# hadolint ignore=DL3008
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        libopenmpi-dev openmpi-bin python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel,source=/wheel,target=/wheel python3 -m venv /opt/sayline \
    && /opt/sayline/bin/pip install --no-cache-dir -c /wheel/constraints.txt \
        "$(echo /wheel/*.whl)[cuda]" \
    && python3 -m venv /opt/trtllm \
    && /opt/trtllm/bin/pip install --no-cache-dir torch==2.9.1 torchvision==0.24.1 \
        --index-url https://download.pytorch.org/whl/cu130 \
    && /opt/trtllm/bin/pip install --no-cache-dir -c /wheel/trtllm-constraints.txt \
        "$(echo /wheel/*.whl)[trtllm]"
ENV CUDA_HOME=/usr/local/cuda SAYLINE_RUNNER=trtllm SAYLINE_WORKER_PYTHON=/opt/trtllm/bin/python


# hadolint ignore=DL3006
FROM ${KIND}
RUN groupadd --gid 10001 sayline \
    && useradd --uid 10001 --gid sayline --home-dir /cache --no-create-home sayline \
    && install -d -o sayline -g sayline /cache /data
COPY docker/health.py /opt/sayline/health.py
ENV PATH=/opt/sayline/bin:$PATH HOME=/cache XDG_CACHE_HOME=/cache \
    SAYLINE_HOST=0.0.0.0 SAYLINE_DATA_DIR=/data
USER 10001:10001
WORKDIR /data
# Models and compiled kernels; registered voices.
VOLUME ["/cache", "/data"]
EXPOSE 8000
# The first start downloads the models.
HEALTHCHECK --start-period=30m --interval=10s --timeout=5s CMD ["python", "/opt/sayline/health.py"]
ENTRYPOINT ["sayline"]
CMD ["serve"]
