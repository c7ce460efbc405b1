"""Authentication in both directions: who is calling us, and how we sign in to an EHR.

- `jwts` checks the tokens that we receive, against the public keys that `jwks` keeps.
- `oauth` makes requests to an EHR's authorization server.
- `credentials` signs in as the service itself, and `app_launch` signs in for a user of the app.
- `ehrs` holds each EHR's FHIR servers, and decides which credentials a call to one may use.
"""
