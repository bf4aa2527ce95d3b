"""Speed and accuracy studies. `python -m benchmarks` runs the speed jobs."""
