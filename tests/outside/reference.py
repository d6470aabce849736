"""Gives SciPy's and statsmodels' figures for rewards by arm and task, read as JSON from the file that is named."""

import json
import sys
from pathlib import Path

import numpy
from scipy import stats
from statsmodels.api import OLS
from statsmodels.stats.multitest import multipletests

Rewards = list[list[float]]


def interval(by_task: Rewards) -> list[float]:
    rewards = numpy.concatenate(by_task)
    groups = numpy.concatenate([[task] * len(attempts) for task, attempts in enumerate(by_task)])
    fit = OLS(rewards, numpy.ones(len(rewards))).fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    return [float(end) for end in fit.conf_int()[0]]


def passes(by_task: Rewards) -> list[float]:
    """pass@k and pass^k for each k in turn."""
    fewest, figures = min(map(len, by_task)), []
    for k in range(1, fewest + 1 if fewest > 1 else 0):
        draws = [stats.hypergeom(len(attempts), sum(it >= 0.95 for it in attempts), k) for attempts in by_task]
        figures.append(float(numpy.mean([draw.sf(0) for draw in draws])))
        figures.append(float(numpy.mean([draw.pmf(k) for draw in draws])))
    return figures


arms: list[Rewards] = json.loads(Path(sys.argv[1]).read_text())
means = [[numpy.mean(attempts) for attempts in arm] for arm in arms]
p_values = [stats.ttest_rel(other, means[0]).pvalue for other in means[1:]]
of_arms = [figure for arm in arms for figure in interval(arm) + passes(arm)]
print(json.dumps(of_arms + [float(p) for p in multipletests(p_values, method="holm")[1]]))
