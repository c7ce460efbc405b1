"""Reads FHIR JSON, as real servers send it, into one patient's chart of dated results and events.

From bytes to a chart:

- `resources` has the structs, `readers` their logic, and `resource_types` the table of both.
- `bundles` decodes a document into a page, and `surrogates` mends broken characters in one.
- `searchsets` tells whether a search's pages are whole.
- `versions` and `revisions` decide which copy of a resource, or of a result, counts.
- `catalogue` files resources as `items` under concepts, and notes the `gaps`.
- `chart` holds it all, and knows what has yet to be fetched.
- `stated_values` and `entries` add the values that people give outright.
- `drafts` reads the orders that are about to be signed.

`values/` and `genetics/` read a result's value, and `dates` its date.
`timeline` shows a chart in days from day 0, and `openmrs` reads that EHR's two kinds of Encounter.
`references` follows links between resources, and `persons` those between merged patients.
`relatives` finds a patient's relatives and their own records, and `family` holds them.
`documents` reads reports and notes, `library` is where they come from, and `rejected_proposals`
remembers which of their values a clinician has turned down.
"""
