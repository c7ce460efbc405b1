"""The HTTP service.

- `hooks/` answers CDS Hooks calls, and `smart_app/` serves the SMART app and the calculator.
- `notifications` receives FHIR Subscription notifications for the watcher.
- `monitoring` has the probes, the metrics and the request log.
- `bodies` reads requests and writes JSON replies for all of these.
- `app` joins them into one Flask application, and `server` runs it.
"""
