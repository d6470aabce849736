"""Gives SciPy's and statsmodels' figures for rewards by arm and task, read as JSON from the file that is named."""

import json
import sys
from pathlib import Path

import numpy
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

Rewards = list[list[float]]


def interval(by_task: Rewards) -> list[float]:
    """Clopper and Pearson's where that is defined. Else each end is from the moments of a Dirichlet-weighted mean."""
    if all(attempts in ([0], [1]) for attempts in by_task):
        return [float(end) for end in proportion_confint(by_task.count([1]), len(by_task), method="beta")]
    sizes = numpy.array([len(attempts) for attempts in by_task])
    weights = stats.dirichlet([*(sizes * sizes.sum() / (sizes**2).sum()), 1])
    ends = []
    for unseen, probability in [(0, 0.025), (1, 0.975)]:
        values = numpy.array([*map(numpy.mean, by_task), unseen])
        mean = values @ weights.mean()
        size = mean * (1 - mean) / (values @ weights.cov() @ values) - 1
        ends.append(float(stats.beta(mean * size, (1 - mean) * size).ppf(probability)))
    return ends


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
