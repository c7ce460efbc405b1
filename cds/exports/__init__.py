"""The only reader of FHIR files: Bundles, single resources and Bulk Data exports.

Every command reads files in the same steps:

    sources       opens files, gzipped or not, and cuts them into records (lines or documents)
    file_records  decodes one record, and says what in it could not be read
    manifests     reads what an export says about itself
    people        decides which version of a resource counts, whose it is, and who was merged
    charts        gives each person's resources to their chart
    datasets      judges the files as a whole: whether they are empty, and what they lack

`reader` takes those steps for every record, in memory. `scan/` takes them for only the patients
whom a model may cover, so that an export may be of any size.

`saved_library` comes back for the notes and Binaries, if a covered patient lacks an input.
`screening` is `cds screen`, `bulk/` runs a server's `$export`, `unmapped/` is `cds mappings gaps`,
and `entry_matcher` adds the values that clinicians saved. `memory` and `progress` serve them all.
"""
