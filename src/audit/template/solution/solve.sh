#!/bin/bash
set -euo pipefail
declare -A totals
while IFS=, read -r region amount; do
  totals[$region]=$((${totals[$region]:-0} + amount))
done </app/sales.csv
for region in "${!totals[@]}"; do
  echo "$region,${totals[$region]}"
done | sort >/app/totals.csv
