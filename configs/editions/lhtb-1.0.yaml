# LHTB as its leaderboard took it in July 2026. docs/editions.md explains the keys.
name: lhtb-1.0
title: LHTB 1.0
folders: [tasks]
# LHTB's revisions differ. This is the one with 46 tasks and two separate verifiers.
shape:
  tasks: 46
  offline: 22
  separate_verifiers: [langchain-version-migration, nbody-accel-iterative]
smoke_task: tabular-data-feature-covshift
budget_sec: 5400
attempts: 1
services: on-call
score: mean
# A report lists these departures, and they break no rule. Any other does.
tolerated: [amended, answering_model, ignored_options, image_builds, processes_lost, processes_not_restored, provider,
  refused, restored, resumed, retried, setup_timeout]
unchecked:
  - the agent did not visit LHTB's site or repository
submission: submissions/long-horizon-terminal-bench/1.0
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
