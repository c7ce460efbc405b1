"""What `cds doctor` asks of a FHIR server."""
