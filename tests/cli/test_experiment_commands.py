"""`viewtrace reproduce` and `viewtrace sweep`."""

import csv
import json
import os
import re

import numpy as np
import pytest
from PIL import Image

import viewtrace
from viewtrace.cli import app
from viewtrace.datasets.turntable import turntable
from viewtrace.experiments.papers import EXPERIMENTS
from viewtrace.experiments.sweep import Sweep, parse_grid
from viewtrace.media.clips import AnnotatedFrame, Clip

GRID = ("--method", "tcg", "--set", "winners=1,None", "--set", "architecture=arch-1,(9,3,1)")


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, compress_level=1)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Three objects with two clips each, the same again one clip each, and a tiny ALOI."""
    root = tmp_path_factory.mktemp("experiments")
    objects = np.split(turntable(3, range(0, 240, 30))[0], 3)
    for number, (label, views) in enumerate(zip(["<b>mug", "box", "чашка"], objects, strict=True), 1):
        for index, view in enumerate(views):
            save_image(root / "clips" / label / f"take{index // 4}" / f"{index}.png", view)
            save_image(root / ("teach" if index < 4 else "test") / label / f"{index}.png", view)
            save_image(root / "png4" / str(number) / f"{number}_r{5 * index}.png", view)
            save_image(
                root / "png4" / str(number) / f"{number}_l{index // 3 + 1}c{index % 3 + 1}.png", views[0]
            )
    return root


@pytest.fixture
def run(files, tmp_path, monkeypatch, capsys):
    """Runs a command among those files, and returns its status, output and messages."""
    monkeypatch.chdir(files)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    monkeypatch.setattr(os, "environ", os.environ | {"VIEWTRACE_CACHE": str(tmp_path)})

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            app(list(map(str, arguments)))
        return exit_info.value.code, *capsys.readouterr()

    return run


def test_every_table_of_the_papers_is_listed(run):
    names = [line.split()[0] for line in run("reproduce", "--list")[1].splitlines()]
    assert names[:16] == [*(f"tcg-{number}" for number in range(1, 15)), "tcn-1", "tcn-2"]


@pytest.mark.parametrize("quick", [True, False])
def test_every_declaration_is_consistent(quick):
    tables = [table for declare in EXPERIMENTS.values() for table in declare(quick).tables]
    for table in tables:
        lengths = {len(part) for column in table.columns for part in (column.entries, column.paper) if part}
        assert lengths == {len(table.rows)}
    for cell in {
        (cell.method, cell.changes): cell for table in tables for cell in table.list_cells()
    }.values():
        cell.validate()
    assert len({cell.split for cell in EXPERIMENTS["tcg-14"](quick).list_cells()}) == (10 if quick else 80)


def test_reproduce_prints_our_figures_beside_the_papers(run, tmp_path):
    status, out, _ = run("reproduce", "tcg-12", "--data", ".", "--report", tmp_path / "page.html")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    assert status == 0
    # This set's lightings are all one image, and its viewpoints lie far apart.
    assert rows["illumination"][:1] + rows["illumination"][-4:] == [
        "98.73",
        "100.00",
        "83.13",
        "75.50",
        "71.47",
    ]
    paper, ours, mark = rows["viewpoint"][:3]
    assert (paper, mark) == ("98.06", "*")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert f'<td class="bad">{ours} *</td>' in page
    assert [source[:14] for source in re.findall('src="(.*?)"', page)] == ["data:image/svg"]


@pytest.fixture
def scored_cells(monkeypatch):
    """The cells that a command runs. Each scores 1 of 4, in a stage of 100 tasks."""
    scored = []

    def score_cells(cells, load, store, on_progress):
        scored[:] = cells
        for completed in range(101):
            on_progress("Models", completed, 100)
        return {cell: {"a": (1, 4)} for cell in scored}

    monkeypatch.setattr("viewtrace.cli.experiment_runner.run", score_cells)
    return scored


@pytest.mark.usefixtures("scored_cells")
def test_reproduce_formats_have_the_same_figures(run):
    _, out, err = run("reproduce", "tcg-12", "--format", "json")
    assert err.splitlines() == [f"Models: {completed}/100" for completed in range(0, 101, 10)]
    records = json.loads(out)
    keys = "row", "column", "accuracy", "is_quoted", "is_below_paper"
    assert [tuple(record[key] for key in keys) for record in records[:4:2]] == [
        ("viewpoint", "paper", 98.06, True, False),
        ("viewpoint", "in sequence", 25, False, True),
    ]
    rows = csv.DictReader(run("reproduce", "tcg-12", "--format", "csv")[1].splitlines())
    assert list(rows) == [
        {key: "" if value is None else str(value) for key, value in record.items()} for record in records
    ]
    markdown = run("reproduce", "tcg-12", "--format", "markdown")[1].splitlines()
    assert r"| viewpoint | 98.06 | 25.00 \* | 25.00 | 80.76 | 89.71 | 70.95 |" in markdown
    assert "Written by `viewtrace reproduce tcg-12 --seed 0 --format markdown`." in markdown


def test_no_recognizer_leaves_out_only_its_columns(run, scored_cells):
    def list_groups(*options):
        return {
            record["group"]
            for record in json.loads(run("reproduce", "tcg-13", "--format", "json", *options)[1])
        }

    assert list_groups() - list_groups("--no-recognizer") == {"Recognizer"}
    assert {cell.method for cell in scored_cells} == {"tcg"}


def test_seed_selects_the_random_state_and_disjoint_shuffles(run, scored_cells):
    for seed in 0, 2:
        assert run("reproduce", "tcg-10", "--seed", seed, "--format", "csv")[0] == 0
        assert {dict(cell.changes)["random_state"] for cell in scored_cells} == {seed}
        shuffle_seeds = {cell.split.seed for cell in scored_cells if hasattr(cell.split, "seed")}
        assert shuffle_seeds == set(range(10 * seed, 10 * seed + 10))


@pytest.mark.parametrize(
    ("method", "estimator"), [("tcn", "TemporalCorrelationNet"), ("recognizer", "Recognizer")]
)
def test_a_sweep_on_held_out_clips_scores_what_learn_would_make(method, estimator, run):
    _, out, _ = run("sweep", "teach", "--test", "test", "--method", method, "--format", "csv")
    model = getattr(viewtrace, estimator)().fit_clips(viewtrace.find_clips("teach"))
    clips = [(clip.label, [annotated.frame for annotated in clip]) for clip in viewtrace.find_clips("test")]
    (row,) = csv.DictReader(out.splitlines())
    for column, predict in (("single", model.predict), ("in_sequence", model.predict_sequence)):
        assert row[column] == f"{100 * np.mean([predict(frames) == label for label, frames in clips]):.2f}"


def test_a_sweep_on_a_cluster_gives_the_local_figures(run, scheduler, tmp_path, monkeypatch):
    local = run("sweep", "clips", *GRID, "--jobs", 2, "--report", tmp_path / "page.html")
    assert "2 folds" in local[1]
    assert len(re.findall(r"^winners=.* ± .* ± ", local[1], re.MULTILINE)) == 4
    assert "winners=None, architecture=(9, 3, 1)" in (tmp_path / "page.html").read_text(encoding="utf-8")
    # Neither a cached score nor this process may supply the results.
    monkeypatch.delattr("viewtrace.experiments.replay.ReplayNetwork._quantize")
    remote = run("sweep", "clips", *GRID, "--scheduler", scheduler, "--cache", tmp_path / "other")
    assert remote[:2] == local[:2]


def test_folds_keep_clips_whole_and_teach_every_label():
    def clip(label, length):
        return Clip(
            label, lambda: (AnnotatedFrame(np.full((4, 4, 3), index, np.uint8)) for index in range(length))
        )

    plan = Sweep("recognizer", {}, [clip("a", 200), clip("b", 2), clip("a", 3), clip("b", 9)], frames=5)
    dataset = plan.dataset
    assert np.bincount(dataset.objects).tolist() == [5, 3, 2, 5]
    assert np.diff([*(frame[0, 0, 0] for frame in dataset.images[:5]), 200]).max() <= 72
    splits = {cell.split for cell in plan.experiment.list_cells()}
    assert len(splits) == 2
    for teach, test in (split(dataset) for split in splits):
        assert set(dataset.objects[teach]).isdisjoint(dataset.objects[test])
        assert set(dataset.categories[teach]) == set(dataset.categories[test]) == {"a", "b"}


def test_values_are_read_as_python_would_or_else_as_text():
    grid = parse_grid(["look-up=true,False", "a=0.5, None,none,(8,1),arch-1,[1]", "a=3"])
    assert grid == {"look_up": [True, False], "a": [0.5, None, "none", (8, 1), "arch-1", "[1]", 3]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reproduce", "--list"),
        ("reproduce tcg-15", "no experiment called 'tcg-15'"),
        ("reproduce tcg-1 --data nowhere", "nowhere: no such directory"),
        ("reproduce tcg-1 --data clips", "no ETH-80 images"),
        ("reproduce tcg-1 --data clips --report page.txt", "ends in .html"),
        ("sweep teach", "has one clip"),
        ("sweep clips --folds 7", "from 2 to 6 folds"),
        ("sweep clips --folds 2 --test test", "either"),
        ("sweep clips --test png4", "'1', which is not among those taught"),
        ("sweep clips --set winners", "winners=1,4,18"),
        ("sweep clips --set winners=1", "no parameter 'winners'"),
        ("sweep clips --set n_jobs=1", "--jobs"),
        ("sweep clips --method tcn --set winners=1,many", "not 'many'"),
        ("sweep clips --method tcn --cache test/box/4.png", "4.png"),
    ],
)
def test_bad_input_is_explained(arguments, message, run):
    status, out, err = run(*arguments.split())
    assert status != 0
    assert not out
    assert message in err
