# LHTB's 46 tasks with Codex under LoopX's heartbeat. `lhtb-docker smoke` and `full` have this file built in.
# To change it, pass a copy with -c. docs/settings.md explains every key.
n_attempts: 1
n_concurrent_trials: 4
retry:
  max_retries: 2

agents:
  - name: codex
    model_name: openai/gpt-5.6-sol
    override_timeout_sec: 5400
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
  # LHTB's revisions differ. This is the one with 46 tasks and two separate verifiers.
  expected_shape:
    tasks: 46
    offline: 22
    separate_verifiers: [langchain-version-migration, nbody-accel-iterative]
  # Cost is shown, and can be capped, only with your provider's prices in dollars per million tokens:
  # prices:
  #   gpt-5.6-sol: {input: ..., cached_input: ..., output: ...}

datasets:
  # This path stands for the tasks under LHTB_ROOT.
  - path: upstream/tasks
    task_names:
      - "2048"
      - alp-paper-reproduction
      - apex-ib244-matter
      - apex-investment-banking-matter
      - apex-law433-matter
      - apex-management-consulting-matter
      - apex-openroad-ibex-signoff
      - audio-visual-event-alignment
      - chess-mate
      - climate-netcdf-extreme-event-audit
      - commit0-multilib-tdd
      - dicom-radiology-audit
      - document-table-layout-reconstruction
      - duckdb-optimizer-closure
      - epa-swmm-stormwater-regression-audit
      - epidemic-inverse-control-audit
      - foldseek-paper-reproduction
      - gdal-proj-raster-regression
      - generals-bot-arena
      - grammar-fuzz-coverage-hunt
      - great-expectations-audit
      - langchain-version-migration
      - materials-phase-diagram-audit
      - matpower-opf-regression
      - microscopy-cell-count-qc-audit
      - modflow6-groundwater-regression-audit
      - nbody-accel-iterative
      - nrel-pysam-hybrid-renewables-audit
      - opensees-seismic-structural-regression-audit
      - poc-exploit-craft
      - riscv-core-debug
      - robotics-slam-benchmark-repair
      - rush_hour_campaign
      - satellite-flood-change-detection-audit
      - scientific-figure-data-reconstruction
      - snake_maze_campaign
      - sokoban
      - spice-ephemeris-regression
      - spot-scheduler-traces
      - su2-airfoil-regression
      - sudoku-recovery
      - super-mario
      - tabular-data-feature-covshift
      - unison-paper-reproduction
      - unknown-config-semantics
      - vector-db-iterative-build
