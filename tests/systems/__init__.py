"""Stand-ins for real systems, and the product run against each.

A stand-in is written from its system's own documents, source or published answers, and imports
nothing of the product. Each behaviour names its source, or is marked "Unverified". When a test
fails, change the product: change a stand-in only when its source says so.
"""

import pytest

pytest.register_assert_rewrite("tests.systems.hospital")
