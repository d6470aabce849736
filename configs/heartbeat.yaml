# LHTB with Codex under LoopX's heartbeat. `lhtb-docker smoke` and `full` have this file built in.
# To change it, pass a copy with -c. docs/settings.md explains every key.
retry:
  max_retries: 2

agents:
  - name: codex
    model_name: openai/gpt-5.6-sol
    kwargs:
      execution_mode: heartbeat
      iteration_context: fresh
      task_entry: seeded-todo
      replan_after_todos: 3
      reasoning_effort: max
      web_search: disabled

environment:
  env:
    # An image's own proxy settings must not catch calls to the gateway or to chess-mate's sidecar.
    HTTP_PROXY: ""
    http_proxy: ""
    HTTPS_PROXY: ""
    https_proxy: ""
    NO_PROXY: localhost,127.0.0.1,game
    no_proxy: localhost,127.0.0.1,game

lhtb_docker:
  # The edition gives the tasks, the agent's time and the attempts. This one is that of the checkout under LHTB_ROOT.
  edition: auto
  # If your provider's prices are not the built-in ones, give them in dollars per million tokens:
  # prices:
  #   gpt-5.6-sol: {input: ..., cached_input: ..., output: ...}
