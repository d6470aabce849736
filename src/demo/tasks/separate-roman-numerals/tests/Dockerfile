FROM lhtb-docker/base:1
COPY test.sh /tests/
RUN chmod 755 /tests/test.sh
