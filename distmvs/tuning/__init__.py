"""Search spaces, objectives and the records of a search. Ray Tune drives them from `runtime.tune`."""
