# From the repository's root: docker build -f docker/Dockerfile -t posto-stream .
FROM python:3.12-slim AS build
RUN python -m venv /opt/posto
COPY pyproject.toml README.md /source/
COPY posto_stream /source/posto_stream
ARG EXTRAS=""
RUN /opt/posto/bin/pip install --no-cache-dir "/source${EXTRAS:+[$EXTRAS]}"

FROM python:3.12-slim
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin posto \
    && install -d -o posto -g posto /var/lib/posto /var/cache/posto
COPY --from=build /opt/posto /opt/posto
COPY configs /etc/posto/configs
ENV PATH=/opt/posto/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    XDG_CACHE_HOME=/var/cache/posto \
    NUMBA_CACHE_DIR=/var/cache/posto/numba \
    MPLCONFIGDIR=/var/cache/posto/matplotlib
USER 10001
WORKDIR /var/lib/posto
ENTRYPOINT ["posto-stream"]
CMD ["--help"]
