"""PCD, LAS, arrays and KITTI's frames."""

import laspy
import lzf
import numpy as np
import pytest

import riconv_ext as rx

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.integers(-400, 400, (120, 3)) / 8
OFFSETS = [412000, 5612000, 100]
SURVEY = (RANDOM.random((120, 3)) * 100 + OFFSETS).round(3)


def load(tmp_path, name, data, **options):
    (tmp_path / name).write_bytes(data)
    return rx.load_points(tmp_path / name, **options).numpy()


@pytest.mark.parametrize(
    ("header", "before"),
    [
        ("VERSION 0.7|FIELDS x y z|SIZE 4 4 4|TYPE F F F|COUNT 1 1 1|POINTS 120", ""),
        ("# Müller|version .5|fields X Y Z|size 4 4 4|type f f f|width 60|height 2", ""),
        ("COLUMNS x y z|POINTS 120", ""),
        ("FIELDS x y z|WIDTH 120", ""),
        ("FIELDS normal_x fpfh _ x y z|SIZE 4 4 1 4 4 4|COUNT 1 2 0 1 1 1|POINTS 120", "1\t2  3 "),
    ],
)
def test_text_pcd_keeps_its_digits(tmp_path, header, before):
    rows = [before + " ".join(map(repr, point)) for point in SURVEY.tolist()]
    data = "\r\n".join([*header.split("|"), "DATA ASCII", *rows, ""]).encode("cp1252")
    assert np.array_equal(load(tmp_path, "a.pcd", data), SURVEY)


@pytest.mark.parametrize("encoding", ["binary", "binary_compressed", "compressed less padding"])
def test_padded_pcd(tmp_path, encoding):
    header = "FIELDS _ h x y _ z _\nSIZE 1 2 8 4 1 4 1\nTYPE U I F F U F U\nCOUNT 4 3 1 1 0 1 5\n"
    x, y, z = POINTS.T[..., None]
    pad = np.ones((120, 6), "u1")
    fields = [pad[:, :4], pad, x, y.astype("f4"), z.astype("f4"), pad[:, :5]]
    fields = [np.ascontiguousarray(field).view("u1") for field in fields]
    if encoding == "binary":
        body = np.hstack(fields).tobytes() + bytes(99)  # PCL fills the last page
    else:
        plain = b"".join(f.tobytes() for f in (fields[1:-1] if " " in encoding else fields))
        packed, encoding = lzf.compress(plain), "binary_compressed"
        body = np.uint32([len(packed), len(plain)]).tobytes() + packed
    data = f"{header}POINTS 120\nDATA {encoding}\n".encode() + body
    assert np.array_equal(load(tmp_path, "a.pcd", data), POINTS)


@pytest.mark.parametrize("suffix", ["las", "LAZ"])
@pytest.mark.parametrize(("version", "point_format"), [("1.1", 0), ("1.2", 3), ("1.4", 7)])
def test_las_reads_back_exactly(tmp_path, suffix, version, point_format):
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.offsets, header.scales = OFFSETS, [0.001] * 3
    header.add_extra_dim(laspy.ExtraBytesParams("width", "f4"))
    las = laspy.LasData(header)
    las.x, las.y, las.z = SURVEY.T
    las.write(path := tmp_path / f"a.{suffix}")
    assert np.abs(rx.load_points(path).numpy() - SURVEY).max() < 1e-9
    for cut in 5 * header.point_format.size, 101:
        with pytest.raises(ValueError, match="truncated"):
            load(tmp_path, f"cut.{suffix}", path.read_bytes()[:-cut])


def test_arrays_with_named_fields(tmp_path):
    path = tmp_path / "a.npy"
    fields = [np.arange(120), POINTS[:, 0], *SURVEY.T[::-1]]
    np.save(path, np.rec.fromarrays(fields, names="id,nx,Z,Y,X").reshape(10, 12))
    assert np.array_equal(rx.load_points(path), SURVEY)
    np.save(path, np.rec.fromarrays(fields, names="id,nx,c,b,a"))
    with pytest.raises(ValueError, match=r"id, nx, c, b, a.*columns="):
        rx.load_points(path)
    assert np.array_equal(rx.load_points(path, columns=["a", "b", "c"]), SURVEY)
    np.save(path, np.vstack([np.stack(fields, 1), [np.nan] * 5]))
    assert np.array_equal(rx.load_points(path, columns=[4, 3, 2]), SURVEY)


@pytest.mark.parametrize("width", [3, 4, 5, 6, 7, 8])
@pytest.mark.parametrize("scale", [1, 1 / 512])
def test_a_bin_is_read_as_kittis_only_beyond_doubt(tmp_path, width, scale):
    points = np.abs(POINTS) * scale
    data = np.hstack([points, RANDOM.random((120, width - 3))]).astype("f4").tobytes()
    assert np.array_equal(load(tmp_path, "a.bin", data, columns=width), points)
    if (width, scale) == (4, 1):
        assert np.array_equal(load(tmp_path, "a.bin", data), points)
    else:
        with pytest.raises(ValueError, match="`columns=` the length of a row"):
            load(tmp_path, "a.bin", data)
    with pytest.raises(ValueError, match="truncated"):
        load(tmp_path, "a.bin", data[:-4], columns=width)
