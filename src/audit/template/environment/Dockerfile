# This image needs no registry, and has little more than bash. Most tasks start from one such as debian:12.
FROM lhtb-docker/base:1
WORKDIR /app
COPY sales.csv .
