FROM python:3.11.14-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 HF_HOME=/models
RUN apt-get update && apt-get install --yes --no-install-recommends bubblewrap libseccomp2 && rm -r /var/lib/apt/lists/*
# A new named volume takes its owner from the folder that it covers.
RUN useradd --create-home --uid 1000 hintrl && install --directory --owner hintrl /models /weights /shared /work/runs
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY examples /src/examples
COPY clients /src/clients
COPY services /src/services
COPY trainer /src/trainer
WORKDIR /work

# Rewards, hints, and inference in front of vLLM. No torch.
FROM base AS services
RUN pip install --constraint /src/constraints.txt '/src[inference]'
USER hintrl
ENTRYPOINT ["hintrl"]

FROM base AS trainer
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -r /var/lib/apt/lists/*
RUN pip install --constraint /src/constraints.txt '/src[train]'
USER hintrl
ENTRYPOINT ["hintrl"]
