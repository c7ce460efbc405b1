"""Checks, corrects and refits the models on a site's own patients. It needs the extra `study`.

- `request`: what the commands `validate`, `calibrate` and `fit` must all be told.
- `cohort/`: the patients, each with an assessment and an outcome.
- `validation/`: the statistics that say how well a model did.
- `local_calibration`: a new intercept, slope and threshold for an existing model.
- `fit/`: a new model, learnt from the cohort.
- `reports/`: the pages, plots and files that the commands write.
- `simulation`: an invented cohort to try the commands on.
"""
