"""How a FHIR server may answer a search that lists patients, as `patient=a,b,c` does."""

REFUSED = 400, {}
MOST_RESULTS = 3

# Which of the listed patients each manner answers for. None ignores the parameter.
_READS = {
    "honest": lambda listed: listed,
    "first only": lambda listed: listed[:1],
    "last only": lambda listed: listed[-1:],
    "first three": lambda listed: listed[:3],
    "nobody": lambda listed: [],
    "everyone": lambda listed: None,
    "cut short": lambda listed: listed,
    "cut short, with a total": lambda listed: listed,
}
MANNERS = (*_READS, "refused")


def list_in(query):
    """Gives the parameter that lists several patients, and its values, or None and no values."""
    name = next((name for name in ("patient", "_id", "link") if "," in query.get(name, "")), None)
    return name, query[name].split(",") if name else []


def answer_list(manner, query, search):
    """`search` gives the Bundle for a query that names one patient or none."""
    if manner == "refused":
        return REFUSED
    name, listed = list_in(query)
    others = {key: value for key, value in query.items() if key != name}
    read = _READS[manner](listed)
    queries = [others] if read is None else [others | {name: one} for one in read]
    entries = [entry for each in queries for entry in search(each).get("entry", ())]
    sent = entries[:MOST_RESULTS] if manner.startswith("cut short") else entries
    total = len(entries if manner == "cut short, with a total" else sent)
    return 200, {"resourceType": "Bundle", "type": "searchset", "total": total, "entry": sent}
