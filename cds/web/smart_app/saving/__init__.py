"""Changing a patient's entries, so that what is saved is what was shown.

- `preview` is the one function that says what a change stores, withdraws and leads to.
- `saver` carries a preview out, or says what conflicts with it. `form_stamp` tells it which page
  a form came from.
- `entry_wording` words an entry, and says why one is not used.
- `news` tells the next page what was done, and `kept_values` holds what could not be saved. Both
  stay in the browser, in a `sealed_cookie`.
"""
