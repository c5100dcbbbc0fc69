"""Writes the files beside it with NumPy. The tests expect these values."""

import pathlib

import numpy as np

FOLDER = pathlib.Path(__file__).parent


def write(name, array, version=None):
    with open(FOLDER / f"{name}.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)


halves = np.arange(11) / 2
for major in (1, 2, 3):
    write(f"f64-v{major}", halves, (major, 0))
write("f64-big", halves.astype(">f8"))
write("c64-big", (halves - 1j * np.arange(11)).astype(">c8"))

cube = np.arange(60, dtype="<i2").reshape(5, 4, 3)
write("i16-cube", cube)
write("i16-cube-fortran-big", np.asfortranarray(cube.astype(">i2")))

particles = np.zeros(11, [("place", ">f4", (3,)), ("numéro", "<u4")])
particles["place"] = halves[:, None] + np.arange(3)
particles["numéro"] = np.arange(11)
write("records", particles)
