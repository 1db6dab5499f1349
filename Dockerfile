# Tessera in place of vLLM's CPU image. See docs/deployment.md.
ARG BASE=debian:13-slim

FROM ${BASE} AS build
WORKDIR /src
COPY . .
RUN ./run package

FROM ${BASE}
COPY --from=build /src/build/package/tessera_*.deb /tmp/tessera.deb
# /root is opened up so that any --user can reach the cache that is mounted there.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        /tmp/tessera.deb curl iproute2 \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* /tmp/tessera.deb \
    && ln -s /usr/bin/tessera /usr/local/bin/vllm \
    && chmod 755 /root \
    && install -d -m 1777 /root/.cache/huggingface
COPY server/deploy/entrypoint server/deploy/healthcheck /usr/local/bin/

ENV TESSERA_HOST=0.0.0.0 HF_HOME=/root/.cache/huggingface
# The cache is the one folder that outlives a container.
ENV TESSERA_TUNING=/root/.cache/huggingface/tessera-tuning.json
EXPOSE 8000
# The first start downloads the model, and /health says 503 until it is loaded.
HEALTHCHECK --interval=10s --timeout=5s --start-period=2h CMD ["healthcheck"]
ENTRYPOINT ["entrypoint"]
