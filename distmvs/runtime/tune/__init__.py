"""Searches on Ray Tune: what a trial does for each kind of job, and the glue to Optuna and ASHA."""
