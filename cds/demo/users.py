"""The mock EHR's users. They have roles for names."""

from cds.chart.story import Json

USERS = {"physician": "Attending physician", "pharmacist": "Clinical pharmacist"}
FIRST_USER = next(iter(USERS))


def practitioners() -> list[Json]:
    """SMART's launcher shows only a name's parts, so with `text` alone its login lists blanks."""
    return [
        {
            "resourceType": "Practitioner",
            "id": user,
            "name": [{"text": role, "given": [role], "family": "Demo"}],
        }
        for user, role in USERS.items()
    ]
