# Terminal-Bench 4.0, from second-hand accounts. docs/editions.md explains the keys.
name: terminal-bench-4.0
title: Terminal-Bench 4.0
dataset:
  name: terminal-bench/terminal-bench
  digest: sha256:39d9f44b40420cde8fdcc087579c0d72a7e14fa3656d603c3f0d22fb35e27732
shape:
  tasks: 66
attempts: 5
allows_more_attempts: true
score: accuracy
# A report lists these departures, and they break no rule. Any other does.
tolerated: [amended, answering_model, ignored_options, image_builds, processes_lost, processes_not_restored, provider,
  refused, restored, resumed, retried, artifacts]
unchecked:
  - a judge has found no reward hacking in the successful trials
