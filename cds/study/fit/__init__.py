"""Learns a new definition from a site's own patients, by the method of one of the papers.

- `methods` chooses the method and is the way in.
- `candidates` lists what a fit may choose from, and `design` makes a column of each.
- `regression`, `steps` and `clustering` are the numerical methods, on plain arrays.
- `resampling` holds patients out, and `soundness` says when a cohort cannot support a model.
- `logistic_fit` and `cluster_fit` fit, validate and judge a model, and return `fit_results`.
- `local_definition` builds the new definition around the fitted score.
"""
