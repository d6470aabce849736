# The separate verifier of langchain-version-migration. The context is the task's folder, of which only tests/ is sent.
# BASE is the task's own docker_image.
ARG BASE
FROM ${BASE}

# The task is offline: its image carries the wheels that the tests need.
RUN python3 -m pip install --no-index --no-cache-dir --find-links /opt/wheelhouse \
      langchain==1.3.4 pyyaml==6.0.2 pytest==8.4.1 "setuptools>=68" wheel

COPY tests/ /tests/
RUN chmod 755 /tests/test.sh
CMD ["/bin/bash"]
