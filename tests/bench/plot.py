"""Draws docs/scaling.svg from the figures that the parts `checkpoints`, `jobs` and `files` have left."""

import json

from growth import POINTS
from matplotlib import pyplot, ticker

pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "0", "font.size": 9}
subjects = json.loads(POINTS.read_text())
figure, [panels] = pyplot.subplots(1, len(subjects), figsize=(4 * len(subjects), 3.6), sharey=True, squeeze=False)
for panel, (subject, rows) in zip(panels, subjects.items(), strict=True):
    sizes, (before, after) = [int(size) for size in rows], rows.values()
    panel.loglog(sizes, [1, sizes[1] / sizes[0]], "--", color="grey", label="the work")
    for name in before:
        panel.loglog(sizes, [1, after[name] / before[name]], "o-", label=name.rpartition(",")[0])
    panel.set(xlabel=subject, xticks=sizes, yticks=[1, 2, 5, 10])
    panel.minorticks_off()
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
    panel.legend(frameon=False)
panels[0].set_ylabel("times the figure at the usual size")
figure.tight_layout()
figure.savefig("docs/scaling.svg", metadata={"Date": None, "Creator": None})
