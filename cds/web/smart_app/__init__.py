"""The SMART app and the calculator, as pages that are rendered on the server under `/app`.

- `blueprint` joins the routes, and sets the headers and error page that they share.
- `app_pages` renders any page, and serves those that need no EHR, such as the `calculator`.
- `launch` signs a user in through the EHR, and starts the session that `app_session` keeps alive.
- `patient_routes` answers a session's requests. `consultation` assesses the patient and saves
  entries, `patient_page` shows the result, and `copies` writes entries back to the EHR.
- `prompts` arranges the proposals and questions that take one click, and `review` acts on it.
- `fields` makes a model's form, `form_values` reads it back, and `answer` presents an assessment.
- `patient_access` opens a patient's session for every route, and `banner` says whose it is.
- `donor_routes` and `donor_comparison` set a planned transplant's candidate donors side by side.
- `plan_routes` takes a radiotherapy plan's files, and `plan_review` previews and saves its values.
- `ward/` is the list of a whole ward's patients.
"""
