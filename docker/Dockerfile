# Build from the project's root: docker build -f docker/Dockerfile -t riskhooks .
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md /src/
COPY cds /src/cds
COPY mappings /src/mappings
# pip applies no constraints to an isolated build, so the wheel is built first, with pinned tools.
RUN pip install --no-cache-dir --constraint constraints.txt hatchling \
  && python -m hatchling build --target wheel \
  && python -m venv /opt/riskhooks \
  && /opt/riskhooks/bin/pip install --no-cache-dir --constraint constraints.txt \
    "$(echo dist/*.whl)[postgres]"

FROM python:3.13-slim
RUN useradd --create-home --uid 10001 riskhooks
COPY --from=build /opt/riskhooks /opt/riskhooks
USER 10001
ENV PATH=/opt/riskhooks/bin:$PATH CDS_HOST=0.0.0.0
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=20s \
  CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz', timeout=4)"]
ENTRYPOINT ["cds"]
CMD ["serve"]
