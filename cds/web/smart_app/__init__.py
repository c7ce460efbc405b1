"""The SMART app and the calculator, as pages that are rendered on the server under `/app`.

- `blueprint` joins the routes, and sets the headers and error page that they share.
- `app_pages` renders any page, and serves those that need no EHR, such as the `calculator`.
- `launch` signs a user in through the EHR, and starts the session that `app_session` keeps alive.
  `private_cookies` sets the app's cookies, and `colleagues` names its users.
- `patient_access` opens a patient's session for every route, and `banner` says whose it is.
- `patient_routes` answers a session's requests. `consultation` assesses the patient, `patient_page`
  and `answer` show the result, and `overridden_cards` says which cards are hidden.
  `recent_replies` keeps the record for a minute, for what-ifs.
- `fields` and `field_units` describe a model's form, and `form_view` arranges it. `form_values` and
  `typed_numbers` read it back.
- `saving/` previews a change to the entries, makes it and reports on it. `copies` writes entries
  back to the EHR.
- `prompts` arranges the proposals and questions that take one click, and `review` acts on it.
- `about_routes` shows a model's page under a patient's banner.
- `donor_routes` and `donor_comparison` set a planned transplant's candidate donors side by side.
- `plan_routes` takes a radiotherapy plan's files, and `plan_review` previews and saves its values.
- `ward/` is the list of a whole ward's patients.
"""
