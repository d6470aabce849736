# The first layer of every project. The runner adds the image or build, and the task's limits.
services:
  main:
    # The image's entrypoint is kept, and receives this.
    command: ["sh", "-c", "sleep infinity"]
