"""`long_run_mean`: from a table of replicates to the distribution of each subject's mean."""
