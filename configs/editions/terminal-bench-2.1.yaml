# Terminal-Bench 2.1, from second-hand accounts. docs/editions.md explains the keys.
name: terminal-bench-2.1
title: Terminal-Bench 2.1
dataset:
  name: terminal-bench/terminal-bench-2-1
  digest: sha256:7d7bdc1cbedad549fc1140404bd4dc45e5fd0ea7c4186773687d177ad3a0699a
shape:
  tasks: 89
attempts: 5
allows_more_attempts: true
score: accuracy
# A report lists these departures, and they break no rule. Any other does.
tolerated: [amended, answering_model, ignored_options, image_builds, processes_lost, processes_not_restored, provider,
  refused, restored, resumed, retried, artifacts]
unchecked:
  - a judge has found no reward hacking in the successful trials
