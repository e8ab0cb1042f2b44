# From the checkout: docker build -f deploy/Dockerfile -t troupe .
# Keep the image private: ale-py's wheel holds Atari ROMs.
# Ray and ale-py have no build for Python 3.15.
FROM python:3.14-slim-trixie

# KubeRay's probes need wget.
RUN apt-get update && apt-get install -y --no-install-recommends redis-server wget \
    && rm -rf /var/lib/apt/lists/*

# For CPUs alone: --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG TORCH_INDEX=https://pypi.org/simple
COPY constraints.txt /src/
RUN pip install --no-cache-dir --constraint /src/constraints.txt --index-url "$TORCH_INDEX" torch
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[cluster,s3]' && rm -rf /src

RUN useradd --create-home --uid 1000 troupe && install -d -o troupe /runs
USER troupe
WORKDIR /home/troupe
# Ray asks cloud metadata addresses where it runs, unless it finds this file in its home.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL="" \
    RAY_process_group_cleanup_enabled=true RAY_JOB_STOP_WAIT_TIME_S=120
CMD ["troupe", "--help"]
