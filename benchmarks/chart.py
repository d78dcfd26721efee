"""Draw the README's chart from the training table in docs/benchmarks.md."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
LIBRARIES = ("bpxp", "JAX", "PyTorch", "scikit-learn")

lines = (DOCS / "benchmarks.md").read_text("utf-8").splitlines()
rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]
figure, panels = plt.subplots(1, 4, figsize=(11, 2.1), sharey=True, layout="constrained")
for axes, workload in zip(panels, ("tiny", "small", "image", "wide"), strict=True):
    _, sizes, batch, *times = next(row for row in rows if row[0] == workload)[:7]
    bars = axes.barh(
        LIBRARIES, [float(t.replace(",", "")) for t in times], color=["#2563a8", *["#b6bec9"] * 3]
    )
    axes.bar_label(bars, times, padding=3)
    axes.set_title(f"{sizes}, batches of {batch}", fontsize=10)
    axes.set(xticks=[], xmargin=0.3, ylim=(3.6, -0.6))
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(left=False)
figure.suptitle("Microseconds a training step on two cores; shorter is better", fontsize=11)
figure.savefig(DOCS / "images/speed.png", dpi=100)
