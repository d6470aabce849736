# Install here what the tests need, so that they download nothing.
FROM lhtb-docker/base:1
COPY test.sh expected.csv /tests/
