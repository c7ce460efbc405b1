"""Reads a radiotherapy plan's files, and gives each structure's volume and maximum dose.

A *structure* is a named region that was outlined on the planning scan, such as the body.

- `plan_reader` turns `plan_files` into a `treatment_plan`, from `eclipse` text or from DICOM.
- `dicom_files` parses DICOM, and `dicom_plan` picks and checks the files that make one plan.
  `structure_sets` reads contours, `slabs` gives them a thickness, `polygons` an area, and
  `dose_grid` finds the most dose in them. Only these need the extra `dicom`.
- `plan_inputs` finds the values that the mappings take from a plan.
- `plan_owner` says whether a plan is a given patient's.
- `plan_table` reads a folder of plans, for a study.
"""
