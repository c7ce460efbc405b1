"""The ward list: every covered patient whom the signed-in clinician may read, most urgent first.

- `ward_routes` opens the session, sends the page as it is made, and leads to a patient's page.
- `census` finds who is on the ward, from a List, a Group or the watcher.
- `ward_round` reads their records, several at a time, and audits each row before it is shown.
- `bedside` reads one record. `whereabouts` finds the location in it, and `yesterday` works out
  what it said a day ago. `ward_libraries` decide how much of its text is read.
- `ward_rows` words a row and ranks it, and `changes` words what is new since yesterday.
"""
