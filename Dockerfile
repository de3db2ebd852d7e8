FROM python:3.11.13-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    DO_NOT_TRACK=1

COPY pyproject.toml requirements.lock README.md /source/
COPY storage /source/storage
COPY features /source/features
COPY miv /source/miv
COPY flows /source/flows
RUN pip install --constraint /source/requirements.lock "/source[s3]" && rm -r /source

# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 miv \
    && install --directory --owner miv --group miv --mode 700 \
        /workspace /inbox /result /home/miv/.cache /home/miv/keys
USER miv
WORKDIR /workspace

CMD ["miv", "serve", "--workspace", "/workspace"]
