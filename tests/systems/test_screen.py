"""`cds screen`, running each system's `$export`."""

from tests.systems.hospital import check, on
from tests.systems.server import GROUP

NAMES = (
    "ebola-day-5-high",
    "lymphoma-high",
    "lymphoma-low",
    "radiotherapy-high",
    "transplant-high",
)


@on("epic", "hapi")
def test_the_cases_get_their_tiers(system, hospital):
    hospital.admit(*NAMES, "lymphoma-intermediate")
    system.retract("lymphoma-intermediate-1")
    system.unauthorized = {}
    done, rows = hospital.screen("--group", GROUP)
    assert done.returncode == 0, done.stderr
    assert rows.keys() == set(map(system.id_of, NAMES))
    for name in NAMES:
        check(name, rows[system.id_of(name)])


@on("epic")
def test_sub_types_that_an_export_withholds_are_faults(system, hospital):
    hospital.admit("lymphoma-high")
    done, rows = hospital.screen("--group", GROUP)
    assert done.returncode == 3
    assert "patients may be missing" in done.stderr
    check("lymphoma-high", rows[system.id_of("lymphoma-high")])


@on("oracle")
def test_a_type_that_is_not_exported_is_never_taken_for_none_recorded(system, hospital):
    hospital.admit(*NAMES)
    done, rows = hospital.screen()
    assert "MedicationAdministration" in done.stdout + done.stderr
    for name in ("ebola-day-5-high", "lymphoma-low"):
        check(name, rows[system.id_of(name)])
    # The patient had ATG, but that is an administration.
    assert rows[system.id_of("transplant-high")]["ebv-reactivation"]["status"] == "incomplete"


@on("oracle")
def test_an_export_waits_on_the_server_until_its_file_host_is_listed(system, hospital):
    hospital.admit("lymphoma-low")
    hospital.set(download_host=None)
    done, rows = hospital.screen()
    assert (done.returncode, rows) == (1, {})
    assert system.file_store.origin in done.stderr
    hospital.set(download_host=system.file_store.origin)
    system.seen.clear()
    check("lymphoma-low", hospital.screen()[1][system.id_of("lymphoma-low")])
    assert [request.url for request in system.seen if "$export" in request.path] == []


@on("epic")
def test_a_second_export_in_a_day_fails_with_the_servers_reason(system, hospital):
    system.has_exported = True
    done, _ = hospital.screen("--group", GROUP)
    assert done.returncode == 1
    assert "too recently" in done.stderr


@on("epic", "oracle")
def test_a_server_that_exports_only_groups_asks_for_one(hospital):
    hospital.set(group=None)
    done, _ = hospital.screen()
    assert done.returncode == 1
    assert "--group" in done.stderr


@on("openmrs")
def test_a_server_with_no_export_gets_a_plain_message(hospital):
    done, _ = hospital.screen()
    assert done.returncode == 1
    assert "lists no bulk export" in done.stderr
