FROM lhtb-docker/base:1
WORKDIR /workspace
RUN mkdir notes \
 && for note in a:apples b:bread c:apples d:dates e:bread f:apples; do echo "${note#*:}" > "notes/${note%:*}.txt"; done \
 && chown -R agent:agent .
