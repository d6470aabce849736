# The separate verifier of nbody-accel-iterative. The context is the task's folder, of which only tests/ is sent.
# BASE is the task's own docker_image, which already has numpy.
ARG BASE
FROM ${BASE}

COPY tests/ /tests/
RUN chmod 755 /tests/test.sh /tests/submission_runner.py
CMD ["/bin/bash"]
