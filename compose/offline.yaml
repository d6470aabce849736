# The last layer of a task with no internet: the model-only network alone.
# Where sidecars live on `default`, the runner puts `main` there too.
services:
  main:
    networks: [modelonly]

networks:
  default:
    internal: true
  # The runner sets `name` from LHTB_MODELONLY_NETWORK.
  modelonly:
    external: true
