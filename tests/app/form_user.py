"""A clinician who uses the patient's page as a browser with no script would."""

from bs4 import BeautifulSoup


def texts(page, selector):
    return [" ".join(each.get_text().split()) for each in page.select(selector)]


def controls(form):
    """What a browser would send, without a button."""
    sent = {}
    for control in form.select("input[name], select[name]"):
        if control.name == "select":
            chosen = control.select_one("option[selected]") or control.option
            sent[control["name"]] = chosen["value"]
        elif control.get("type") not in ("checkbox", "radio") or control.has_attr("checked"):
            sent[control["name"]] = control.get("value", "")
    return sent


class FormUser:
    def __init__(self, clinic, model, user="Practitioner/u1", patient="p", **claims):
        clinic.authority.claims = {"fhirUser": user, **claims}
        tab = clinic.open(model, patient)
        self.http, self.url = clinic.http, tab.url
        self._show(tab.reply)

    def go(self, url=None):
        return self._show(self.http.get(url or self.url))

    def _show(self, reply):
        self.reply, self.typed = reply, {}
        self.page = BeautifulSoup(reply.text, "html.parser")
        return self

    def _post(self, url, data, clicks=1):
        replies = [self.http.post(url, data=data, follow_redirects=True) for _ in range(clicks)]
        return self._show(replies[-1])

    @property
    def form(self):
        return self.page.select_one("#values")

    @property
    def values(self):
        return controls(self.form) | self.typed

    @property
    def tier(self):
        verdict = self.page.select_one("[data-tier]")
        return verdict and verdict["data-tier"]

    def read(self, selector):
        return " ".join(texts(self.page, selector))

    def type(self, values):
        self.typed |= values
        return self

    def preview(self, values=()):
        return self._post(self.form["action"], self.type(dict(values)).values)

    def save(self, clicks=1):
        url = self.form.select_one("[name=save]").get("formaction", self.form["action"])
        return self._post(url, self.values | {"save": "yes"}, clicks)

    def enter(self, values):
        return self.preview(values).save()

    def corrections(self):
        return [link["href"].partition("#")[0] for link in self.page.select("a[href*=corrects]")]

    def buttons(self, action):
        return self.page.select(f"form[action*='/{action}?']")

    def press(self, form, clicks=1):
        named = {button["name"]: button["value"] for button in form.select("button[name]")}
        return self._post(form["action"], controls(form) | named, clicks)
