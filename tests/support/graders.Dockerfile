# Real test runners, for the tests and the benchmark of grading. BASE is any image of Debian 12.
ARG BASE=debian:12
FROM $BASE
RUN apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends gcc libc6-dev nodejs python3-pytest sudo >/dev/null \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt /usr/share/doc /usr/share/locale /usr/share/man
RUN useradd --create-home worker && echo 'worker ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/worker
WORKDIR /app
RUN chmod 777 /app
