# CPU:   docker build -t pfb-airi .
# CUDA:  docker build -t pfb-airi:cuda --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cu130 .
# Torch's CUDA build brings its own CUDA libraries, so both images start from plain Python.
ARG BASE=python:3.14-slim
FROM ${BASE}

# Where torch comes from. Set it to nothing to use pip's usual index.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu

COPY constraints.txt /tmp/source/
RUN python3 -m venv /opt/pfb-airi \
    && /opt/pfb-airi/bin/pip install --no-cache-dir -c /tmp/source/constraints.txt \
        ${TORCH_INDEX:+--index-url ${TORCH_INDEX}} torch

COPY pyproject.toml README.md /tmp/source/
COPY pfb_airi /tmp/source/pfb_airi
COPY cabs /tmp/source/cabs
COPY recipes /tmp/source/recipes
RUN /opt/pfb-airi/bin/pip install --no-cache-dir -c /tmp/source/constraints.txt "/tmp/source[onnx]" \
    && ln -s /opt/pfb-airi/bin/pfb-airi /usr/local/bin/pfb-airi \
    && rm -rf /tmp/source

ENV PATH=/opt/pfb-airi/bin:${PATH}
USER 65534
CMD ["pfb-airi", "--help"]
