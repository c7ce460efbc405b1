"""Times `cds dosimetry` on a generated plan of a real one's size, and on a folder of them.

python -m benchmarks.dosimetry
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.dosimetry.plans import dose, export_header, export_plan, export_structures, structure_set
from tests.support.processes import CDS

PATIENTS, ORGANS, RUNS = 20, 37, 3
PATIENT = "PATIENT0"


def tube(width, depth, planes, corners, x=0):
    turns = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return [[(x + width * np.cos(t), depth * np.sin(t), z) for t in turns] for z in planes]


def structures():
    """40 structures on 2.5 mm slices, with 2,100 contours and 460,000 points."""
    planes = np.arange(-200, 200, 2.5)
    drawn = {"Body": tube(180, 120, planes, 1000), "GTVn": tube(8, 8, planes[70:80], 60)}
    drawn["PTV_5500"] = tube(16, 16, planes[67:83], 100)
    drawn |= {f"Organ{n}": tube(40, 30, planes[n : n + 52], 155, 3 * n) for n in range(ORGANS)}
    return structure_set(drawn, PatientID=PATIENT)


def grid(spacing):
    """It covers 400 x 280 x 420 mm."""
    frames, rows, columns = (int(length / spacing) + 1 for length in (420, 280, 400))
    values = np.random.default_rng(0).integers(0, 58_000_000, frames * rows * columns, "<u4")
    return dose(
        PatientID=PATIENT,
        ImagePositionPatient=[-200, -140, -210],
        PixelSpacing=[spacing, spacing],
        GridFrameOffsetVector=[spacing * n for n in range(frames)],
        NumberOfFrames=frames,
        Rows=rows,
        Columns=columns,
        PixelData=values.tobytes(),
    )


def export():
    histogram = "".join(f"{n / 100:17}{n / 55:20.4f}{100 - n / 60:26.4f}\n" for n in range(6000))
    blocks = (export_structures({f"Organ{n}": (100, "58.0")}) + histogram for n in range(40))
    return (export_header() + export_plan() + "".join(blocks)).encode()


def report(title, *arguments):
    """Prints the quickest of a few runs, from starting the command to its end."""
    runs = []
    for _ in range(RUNS):
        start = time.perf_counter()
        process = subprocess.Popen([CDS, "dosimetry", *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        runs.append((time.perf_counter() - start, usage.ru_utime + usage.ru_stime))
    print("{}: {:.2f} s, and {:.2f} s of CPU".format(title, *min(runs)))


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = {"dvh": export(), "rs": structures(), "rd": grid(2.5), "fine": grid(1.25)}
        for file, content in files.items():
            (folder / file).write_bytes(content)
            print(f"{file}: {len(content) / 1e6:.0f} MB")
        (folder / "plans").mkdir()
        for n in range(PATIENTS):
            for file in ("rs", "rd"):
                own = files[file].replace(PATIENT.encode(), b"%08d" % n)
                (folder / "plans" / f"{n}-{file}").write_bytes(own)
        report("Eclipse export", folder / "dvh", "--json")
        report("DICOM, 2.5 mm grid", folder / "rs", folder / "rd", "--json")
        report("DICOM, 1.25 mm grid", folder / "rs", folder / "fine", "--json")
        report(f"Table of {PATIENTS}", folder / "plans", "--out", folder / "table.csv")


if __name__ == "__main__":
    main()
