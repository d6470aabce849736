# The five execution modes on LHTB 1.0's 46 tasks, with one model and one budget: 230 trials.
#   lhtb-docker full -c configs/five-arms.yaml
retry:
  max_retries: 2

agents:
  - &codex
    name: codex
    model_name: openai/gpt-5.6-sol
    kwargs: {arm: plain, execution_mode: plain, reasoning_effort: max}
  - <<: *codex
    kwargs: {arm: native-goal, execution_mode: native-goal, reasoning_effort: max}
  - <<: *codex
    kwargs: {arm: heartbeat, execution_mode: heartbeat, reasoning_effort: max}
  - <<: *codex
    kwargs:
      arm: turn
      execution_mode: turn
      reasoning_effort: max
      # LHTB's tests are hidden and its tasks share no public check, so this arm accepts every Turn.
      validation_command: ["true"]
  - <<: *codex
    kwargs: {arm: loopx-goal, execution_mode: loopx-goal, reasoning_effort: max}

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
  edition: lhtb-1.0
  # If your provider's prices are not the built-in ones, give them in dollars per million tokens:
  # prices:
  #   gpt-5.6-sol: {input: ..., cached_input: ..., output: ...}
