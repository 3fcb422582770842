# For CPUs:  docker build -t gramserve .
# For GPUs:  docker build -t gramserve --build-arg DEVICE=gpu .
FROM python:3.11-slim-bookworm

# KubeRay's probes run wget, and Triton builds its launcher with a C compiler.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*

# PyPI's torch brings its own CUDA libraries, so a GPU needs only the host's driver.
ARG DEVICE=cpu
RUN case "$DEVICE" in \
      cpu) pip install --no-cache-dir torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu ;; \
      gpu) pip install --no-cache-dir torch==2.13.0 ;; \
      *) echo "DEVICE must be cpu or gpu" >&2 && exit 1 ;; \
    esac
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

COPY . /tmp/source
RUN pip install --no-cache-dir '/tmp/source[ocr]' && rm -rf /tmp/source

RUN useradd --create-home --uid 1000 gramserve
USER 1000
WORKDIR /home/gramserve
# A volume that is mounted here then belongs to that user.
RUN mkdir .cache

EXPOSE 8000
# No ENTRYPOINT, since KubeRay brings its own command. This one refuses to start without GRAMSERVE_API_KEY.
CMD ["gramserve", "serve", "--host", "0.0.0.0", "--log-file", "/dev/stderr"]
