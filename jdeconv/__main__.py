"""A demonstration on simulated data: `python -m jdeconv`."""

import importlib.util

import numpy as np

import jdeconv as jd

ROWS, SD, MODES, PICTURE = 2000, 1.2, np.array([-2.0, 2.0]), "jdeconv-demo.png"


def main() -> None:
    """Print how close each estimate comes to the truth, and draw them if matplotlib is there."""
    rng = np.random.default_rng(0)
    w = rng.choice(MODES, ROWS) + rng.normal(size=ROWS) + rng.normal(scale=SD, size=ROWS)
    x = np.linspace(-7, 7, 281)
    truth = np.exp(-((x[:, None] - MODES) ** 2) / 2).mean(1) / np.sqrt(2 * np.pi)
    noise = jd.noise.Normal(sd=SD)
    curves = {
        "jd.density": jd.density(w, noise).pdf(x),
        "jd.kde": jd.kde(w, noise).pdf(x),
        "ignoring the error": jd.kde(w, jd.noise.Exact()).pdf(x),
    }

    print(f"{ROWS} draws from two normal modes, each measured with an error of sd {SD}.")
    print("Integrated squared error against the true density:")
    for name, curve in curves.items():
        print(f"  {name:20} {np.trapezoid((curve - truth) ** 2, x):.5f}")
    if not importlib.util.find_spec("matplotlib"):
        print("Install matplotlib for a picture.")
        return

    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(x, truth, color="0.88", label="truth")
    for name, curve in curves.items():
        axes.plot(x, curve, label=name)
    axes.set(xlabel="x", ylabel="density")
    axes.legend(frameon=False)
    figure.savefig(PICTURE, dpi=150)
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()
