# The last layer of a task with internet: `default`, and the model-only network beside it.
# Where the task chooses the networks of `main`, they take the place of `default`.
services:
  main:
    networks: [default, modelonly]

networks:
  # The runner sets `name` from LHTB_MODELONLY_NETWORK.
  modelonly:
    external: true
