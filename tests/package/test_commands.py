"""The installed command. tests/examples runs it on trained models."""

import os
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from support import scrambled, surface

import riconv_ext as rx
from riconv_ext.commands import embeddings, main


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RICONV_EXT_CACHE", str(tmp_path / "cache"))
    os.mkdir("library")
    for name, points in zip("abc", surface(3, 200), strict=True):
        np.save(f"library/{name}.npy", points)
    rx.save_checkpoint("model.pt", scrambled(rx.models.SixWaysUp(["cup", "mug"])))


@pytest.fixture
def search(capsys):
    """Searches for a.npy, and returns what was printed and how many files were embedded."""

    def run(*more):
        with (
            mock.patch.object(embeddings, "embed", wraps=embeddings.embed) as embed,
            mock.patch("riconv_ext.commands.pictures.clouds"),
        ):
            main(["similar", "model.pt", "library/a.npy", "--among", "library", *more])
        return capsys.readouterr().out, embed.call_count

    return run


def test_a_search_reads_only_what_has_changed(search, tmp_path):
    first, count = search()
    assert count == 3 and search() == (first, 0)
    before = os.stat("library/c.npy")
    np.save("library/c.npy", np.load("library/a.npy") * 2)  # of the same size and date
    os.utime("library/c.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.remove("library/b.npy")
    assert search() == ("library/a.npy: library/c.npy (0.000)\n", 1)
    rx.save_checkpoint("model.pt", rx.models.SixWaysUp(["cup", "mug"]))
    assert search()[1] == 2
    for store in (tmp_path / "cache").iterdir():
        store.write_bytes(store.read_bytes()[:-99])
    assert search()[1] == 2 and sorted(os.listdir("library")) == ["a.npy", "c.npy"]


def test_a_search_needs_no_room_for_its_embeddings(search, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert search() == search()


def test_a_picture_overwrites_nothing(tmp_path):
    (tmp_path / "matches.png").write_text("mine")
    os.rename("library/b.npy", b"library/$\\bad\xff$.npy")
    main(["similar", "model.pt", "library/a.npy", "--among", "library"])
    assert (tmp_path / "matches.png").read_text() == "mine"
    assert (tmp_path / "matches-2.png").read_bytes().startswith(b"\x89PNG")


def test_without_matplotlib_the_matches_are_still_printed(capsys, monkeypatch):
    for name in "matplotlib", "matplotlib.figure":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(SystemExit, match="`files` extra"):
        main(["similar", "model.pt", "library/a.npy", "--among", "library"])
    assert "library/b.npy" in capsys.readouterr().out


def test_the_longest_names_get_results_of_their_own():
    rx.save_checkpoint("parts.pt", rx.models.Segmenter(3))
    for name in "ab":
        os.rename(f"library/{name}.npy", f"library/{'é' * 125}{name}.npy")
    main(["segment", "parts.pt", "library", "--out", "parts"])
    assert len(os.listdir("parts")) == 3


def test_a_model_that_prepares_nothing_is_given_what_it_was_trained_on(capsys):
    model = scrambled(rx.models.Classifier(40, points=None)).eval()
    rx.save_checkpoint("old.pt", model, points=100)
    np.save("far.npy", surface(1, 300)[0] * 70 + 1e6)
    with mock.patch.object(type(model), "forward", return_value=torch.eye(40)[7:8]) as forward:
        main(["classify", "old.pt", "far.npy"])
    assert torch.equal(forward.call_args.args[0][0], rx.load_points("far.npy", 100, normalize=True))
    assert capsys.readouterr().out.startswith("far.npy: 7 (")
    rx.save_checkpoint("old.pt", model)
    with pytest.raises(SystemExit, match="how many points"):
        main(["classify", "old.pt", "far.npy"])


def test_columns_are_chosen_by_name_or_number(capsys):
    np.savetxt(
        "t.csv",
        np.load("library/a.npy")[:, [0, 0, 1, 2]],
        "%.17g",
        ",",
        header="t,u,v,w",
        comments="",
    )
    for file, *more in (
        ["library/a.npy"],
        ["t.csv", "--columns", *"uvw"],
        ["t.csv", "--columns", *"123"],
    ):
        main(["classify", "model.pt", file, "--top", "2", *more])
    answers = [line.split(": ")[1] for line in capsys.readouterr().out.splitlines()]
    assert answers == answers[:1] * 3 and "cup" in answers[0] and "mug" in answers[0]
