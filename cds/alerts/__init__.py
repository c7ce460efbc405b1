"""`cds watch`: rescores patients in the background, and sends an alert when one turns high.

- `watcher`, `server_watch`, `worker_pool`: the main loop, one server's work, and its threads.
- `patient_lists`: who is watched.
- `batch_check`, `fingerprints`: find out, for many patients at once, that they have no news.
- `rescorer`, `source_tracker`: reads one patient's record, and checks what has vanished from it.
- `tracked_alerts`, `verdicts`, `transitions`: what is remembered of an alert, and the rules by
  which one begins, continues, ends or is corrected. They touch no clock, network or store.
- `recorder`: stores the messages that are owed.
- `sender`, `channels`: sends them, by webhook or into the EHR.
- `work_done`: how each piece of work went.
"""
