"""What the study commands write and print.

`validation_report` and `fit_report` each make one page from `templates/`, with the images in
`plots` and `nomogram_drawing`, whose sizes `canvas` sets. `nomogram` works out the points.
`report_files` writes the pages, the figures and the definitions to disk.
"""
