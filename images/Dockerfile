# The operator, the cache service, and the agent that an init container copies into vLLM pods.
# hack/release builds it.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim

FROM ${BASE_IMAGE} AS build
# pip reads these: set them to build from a mirror, or from a folder of wheels.
ARG PIP_INDEX_URL
ARG PIP_NO_INDEX
ARG PIP_FIND_LINKS
COPY pyproject.toml README.md LICENSE hack/requirements/lock.txt /src/
COPY cachesvc /src/cachesvc
COPY crds /src/crds
COPY operator /src/operator
# Every GPU node pulls this image, and the unused asynchronous client is a quarter of our layer.
RUN python3 -m venv /opt/warmstart \
    && /opt/warmstart/bin/pip install --no-cache-dir -c /src/lock.txt '/src[server,operator]' \
    && /opt/warmstart/bin/pip uninstall --yes pip setuptools \
    && rm -rf /opt/warmstart/lib/python3*/site-packages/kubernetes/aio

FROM ${BASE_IMAGE}
COPY --from=build /opt/warmstart /opt/warmstart
ENV PATH=/opt/warmstart/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["warmstart"]
