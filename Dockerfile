# A station with its kernels compiled. docs/containers.md says how to run it.
FROM debian:bookworm-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-venv tini \
    && rm -rf /var/lib/apt/lists/*

# The image has no window, so the headless OpenCV replaces the one that needs libGL.
ARG EXTRAS=genicam,logix,modbus,mqtt,opcua,report,text,web
COPY pyproject.toml README.md /usr/src/lastream/
COPY lastream /usr/src/lastream/lastream
RUN python3 -m venv /opt/lastream \
    && /opt/lastream/bin/pip install --no-cache-dir "/usr/src/lastream[$EXTRAS]" \
    && /opt/lastream/bin/pip uninstall --yes opencv-python \
    && /opt/lastream/bin/pip install --no-cache-dir opencv-python-headless

COPY container /opt/lastream/container
RUN /opt/lastream/bin/python /opt/lastream/container/compile_kernels.py \
    && chmod -R a+rX /opt/lastream/compiled /opt/lastream/container \
    && chmod a+x /opt/lastream/container/start.py \
    && ln -s /opt/lastream/container/start.py /usr/local/bin/lastream

# Any user may write a new volume, so that --user works.
RUN useradd --uid 1000 --home-dir /data --groups video lastream \
    && install -d -m 1777 /data
ENV HOME=/data XDG_CACHE_HOME=/data/.cache PYTHONUNBUFFERED=1
USER 1000
WORKDIR /data
VOLUME /data

# Process 1 ignores a signal that it has no handler for. Under tini, `docker stop` ends every command at any moment.
ENTRYPOINT ["tini", "--", "lastream"]
CMD ["--help"]
