"""The statistics that say how well a model did on a cohort. A fit is judged by the same ones.

`samples` turns a cohort into arrays. `discrimination`, `agreement` and `survival` each work out
one family of figures, and `performance` gathers them as `metrics.json` has them. `survival` takes
its curves from `incidence`.
"""
