# LHTB 2.0, from second-hand accounts. docs/editions.md explains the keys, and what had to be chosen.
name: lhtb-2.0
title: LHTB 2.0
dataset:
  name: silrlab/long-horizon-terminal-bench-2.0
  digest: sha256:7ab245d0ff3c7d0fdf40f8e8387bc3ed596cb23641bfba3746dd2fc30d84d3e6
folders: [tasks, tasks-2.0]
shape:
  tasks: 77
smoke_task: tabular-data-feature-covshift
budget_sec: 10800
grading_interval_sec: 1800
attempts: 1
services: on-call
score: mean
# A report lists these departures, and they break no rule. Any other does.
tolerated: [amended, answering_model, ignored_options, image_builds, processes_lost, processes_not_restored, provider,
  refused, restored, resumed, retried, setup_timeout]
unchecked:
  - the agent did not visit LHTB's site or repository
submission: submissions/long-horizon-terminal-bench/2.0
# The tasks that it has revised. The names of the other 31 are not known.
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
