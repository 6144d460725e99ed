"""Which columns of a text table are taken for x, y and z."""

import numpy as np
import pytest

import riconv_ext as rx

TABLE = (np.random.default_rng(0).random((9, 7)) * 100).round(3)


def load(tmp_path, header, separator=",", table=TABLE, **options):
    width = len(header.split(",")) if header else 5
    rows = [separator.join(map(repr, row[:width])) for row in table.tolist()]
    (tmp_path / "a.txt").write_text("\n".join([header.replace(",", separator), *rows, ""]))
    return rx.load_points(tmp_path / "a.txt", **options).numpy()


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize(
    ("header", "axes"),
    [
        ("azimuth,elevation,range,x,y,z", [3, 4, 5]),
        ("height,x,y,z", [1, 2, 3]),
        ("nx,ny,nz,x,y,z", [3, 4, 5]),
        ("x-normal,y-normal,z-normal,x,y,z", [3, 4, 5]),
        ("x (deg),y (deg),z (deg),X [mm],Y [mm],Z [mm]", [3, 4, 5]),
        ("Normals:0,Points:0,Points:1,Points:2", [1, 2, 3]),
        ("t,position.x,position.y,position.z", [1, 2, 3]),
        ("ID,E,N,Z", [1, 2, 3]),
        ("Point,Northing,Easting,Elevation (ft)", [2, 1, 3]),
        ("# id,x_m,y_m,height", [1, 2, 3]),
    ],
)
def test_names_that_leave_no_doubt(tmp_path, separator, header, axes):
    assert np.array_equal(load(tmp_path, header, separator), TABLE[:, axes])


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize(
    "header",
    [
        "range,azimuth,elevation",
        "azimuth,elevation,x,y",
        "lat,lon,alt",
        "id,x,y",
        "nx,ny,nz,px,py,pz",
        "x,y,z,X,Y,Z",
        "x,y,width,height",
        "x,y,height,elevation",
        "Punkt,Rechts,Hoch,Tiefe",
    ],
)
def test_other_names_are_listed_and_columns_settles_them(tmp_path, separator, header):
    for mark in "", "# " * (header[0] != "P" or separator != " "):
        with pytest.raises(ValueError, match=f"are {header.replace(',', ', ')}, .*columns="):
            load(tmp_path, mark + header, separator)
    for columns in (
        header.split(",")[2::-1],
        (2, 1, 0),
        np.array([2, 1, 0]),
        (2, 1, header.split(",")[0]),
    ):
        assert np.array_equal(load(tmp_path, header, separator, columns=columns), TABLE[:, 2::-1])


@pytest.mark.parametrize("ids", [range(9), range(100, 190, 10), [7, 3, 9, 1, 20, 4, 8, 2, 5]])
def test_an_unnamed_id_is_not_x(tmp_path, ids):
    table = np.column_stack([ids, TABLE])
    with pytest.raises(ValueError, match="may be an id"):
        load(tmp_path, "", table=table)
    assert np.array_equal(load(tmp_path, "", table=table, columns=(1, 2, 3)), TABLE[:, :3])


@pytest.mark.parametrize(
    "columns", [(0, 1), (0, 0, 1), (0, 1, 4), ("x", "y", "w"), 4, (0, 1, 2, 2)]
)
def test_wrong_columns(tmp_path, columns):
    with pytest.raises(ValueError, match="its columns are t, x, y, z"):
        load(tmp_path, "t,x,y,z", columns=columns)
