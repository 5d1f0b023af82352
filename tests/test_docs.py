"""The manual's examples run, and what it links to and cites exists.

An example is a fenced `python` block, or a line of another fenced block that starts with `viewtrace`.
A page's examples run in order, in one directory (see `samples`) and one namespace (see `make_namespace`).
`objects.viewtrace` is put back before each. In a command, `[optional]` parts are given, `N` is 1, and of
`a|b` the first is run and the others are parsed.

An example is left out if it matches `NOT_RUN`, or if its block follows `<!-- not run: the reason -->`.
It must then still parse, and what it imports from viewtrace must exist.
"""

import ast
import re
import shlex
import shutil
import socket
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import typer
from markdown_it import MarkdownIt
from PIL import Image

import viewtrace
from viewtrace.cli import app
from viewtrace.datasets.archive import Archive
from viewtrace.datasets.turntable import turntable

NOT_RUN = {
    r"^viewtrace studio": "serves until Ctrl-C",
    r"--camera": "needs a camera",
    r"dinov2|torch|transformers": "needs PyTorch and a download",
    r"--scheduler|scheduler=|dask|distributed": "needs a cluster",
    r"^viewtrace reproduce(?!.*--list)": "needs the public sets, and minutes of CPU",
}

# Cited names that Python or other libraries define, and CSV columns.
EXTERNAL_NAMES = {
    "GridSearchCV",
    "PIL.Image.MAX_IMAGE_PIXELS",
    "ValueError",
    "X",
    "__pycache__",
    "in_sequence_sd",
    "save_pretrained",
    "single_sd",
}

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/viewtrace"
MODEL = "objects.viewtrace"
COMMANDS = typer.main.get_command(app).commands

each_page = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)


# Reading a page


class Example(NamedTuple):
    line: int
    code: str
    is_python: bool
    is_run: bool


@cache
def parse_blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def find_spans(page, *kinds):
    return [span for block in parse_blocks(page) for span in block.children or [] if span.type in kinds]


def get_fenced_code(page):
    return "\n".join(block.content for block in parse_blocks(page) if block.type == "fence")


def find_examples(page):
    for before, block in pairwise(parse_blocks(page)):
        if block.type != "fence":
            continue
        is_python = block.info in ("python", "py")
        commands = re.findall(
            r"^(?:\$ |\w+=\S+ |python -m )*(viewtrace .*)", join_continued_lines(block.content), re.M
        )
        for code in [block.content] if is_python else commands:
            is_skipped = re.match(r"<!-- not run: \w", before.content) or re.search("|".join(NOT_RUN), code)
            yield Example(block.map[0] + 1, code, is_python, not is_skipped)


def join_continued_lines(commands):
    return commands.replace("\\\n", " ")


def expand_command(command):
    """The arguments that a line such as `viewtrace info MODEL [--format a|b] > out` stands for."""
    command = re.sub(r"(?<= )\[(-[^\]]*)\]", r"\1", re.split(r" [|>&]", command)[0])
    words = [("1" if word == "N" else word).split("|") for word in shlex.split(command, comments=True)[1:]]
    return [[word[choice % len(word)] for word in words] for choice in range(max(map(len, words)))]


# Running its examples


@pytest.fixture(scope="module")
def views():
    """(object, view, ...): a quarter turn of five rendered objects."""
    return turntable(5, range(0, 90, 15))[0].reshape(5, -1, 128, 128, 3)


@pytest.fixture(scope="module")
def samples(tmp_path_factory, views, write_video):
    """The files that examples may name. `data/` has two objects of each public set."""
    root = tmp_path_factory.mktemp("samples")

    def save_image(name, image):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / name, compress_level=0)

    for label, object_views in zip(("mug", "spoon", "bolt"), views, strict=False):
        for index, view in enumerate(object_views):
            save_image(f"{'held-out' if index % 2 else 'objects'}/{label}/{index}.png", view)
    save_image("photo.jpg", views[0, 1])
    save_image("photos/1.png", views[4, 0])
    scenes = np.pad(views[0, :3], [(0, 0), (90, 22), (156, 76), (0, 0)])
    save_image("desk.jpg", scenes[0])
    save_image("shelf.jpg", scenes[1])
    write_video(root / "clip.mp4", views[0, :3])
    write_video(root / "new-mug.mp4", scenes)
    write_video(root / "empty-desk.mp4", np.full_like(scenes, 90))

    for number, category in ((1, "cup"), (2, "car")):
        for view_index in range(72):
            view = views[number, view_index // 12]
            save_image(f"data/coil-100/obj{number}__{5 * view_index}.png", view)
            save_image(f"data/png4/{number}/{number}_r{5 * view_index}.png", view)
            if view_index < 41:
                directory, stem = f"data/eth80-cropped256/{category}1", f"{category}1-090-{view_index:03}"
                save_image(f"{directory}/{stem}.png", view)
                save_image(f"{directory}/maps/{stem}-map.png", view.any(axis=2))
            if view_index < 24:
                save_image(
                    f"data/png4/{number}/{number}_l{view_index // 3 + 1}c{view_index % 3 + 1}.png", view
                )
            if 0 < view_index < 12:
                save_image(
                    f"data/core50_128x128/s{view_index}/o{number}/C_{view_index:02}_{number:02}_000.png", view
                )

    viewtrace.Recognizer().fit_clips(viewtrace.find_clips(root / "objects")).save(root / MODEL)
    return root


def make_namespace(views):
    """The variables that Python examples may use without making them."""
    return {
        "viewtrace": viewtrace,
        **{name: getattr(viewtrace, name) for name in viewtrace.__all__},
        "model": viewtrace.load(MODEL),
        "images": np.concatenate(views[:3, ::2]),
        "labels": np.repeat(["mug", "spoon", "bolt"], 3),
        "more_images": views[3, ::2],
        "more_labels": ["nut"] * 3,
        "frames": views[0, :2],
        "frame": views[0, 1],
        "image": views[0, 1],
    }


@pytest.fixture
def working_directory(samples, tmp_path, monkeypatch):
    """A copy of the samples to work in, from which nothing can be downloaded."""
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "work", ignore=lambda *_: ["data", MODEL]))
    Path("data").symlink_to(samples / "data")
    monkeypatch.setenv("VIEWTRACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Archive, "_download", lambda archive: samples / "data" / archive.directory)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("An example needs the network."))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)


@each_page
@pytest.mark.usefixtures("working_directory")
def test_the_examples_run(page, samples, views):
    names = {}
    for example in (example for example in find_examples(page) if example.is_run):
        print(f"{page.name}:{example.line}: {example.code}")
        shutil.copy(samples / MODEL, MODEL)
        if example.is_python:
            names = names or make_namespace(views)
            exec(compile("\n" * example.line + example.code, page, "exec"), names)
        else:
            if f"-o {MODEL}" in example.code:
                Path(MODEL).unlink()
            assert not app(expand_command(example.code)[0], standalone_mode=False), example


@each_page
def test_every_example_parses(page):
    for example in find_examples(page):
        if not example.is_python:
            for command, *arguments in expand_command(example.code):
                assert command in COMMANDS or command == "--help", example
                if "--help" not in (command, *arguments):
                    COMMANDS[command].make_context(command, arguments)
            continue
        for node in ast.walk(ast.parse(example.code)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("viewtrace"):
                assert all(is_importable(f"{node.module}.{alias.name}") for alias in node.names), example


# What it links to and cites


def get_anchors(page):
    """As GitHub makes them."""
    headings = (text for opening, text in pairwise(parse_blocks(page)) if opening.type == "heading_open")
    texts = ("".join(span.content for span in heading.children) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


@each_page
def test_links_resolve(page):
    def is_valid_link(link):
        target = page.parent / link.path if link.path else page
        return target.exists() and (not link.fragment or link.fragment in get_anchors(target))

    urls = (span.attrs.get("href") or span.attrs["src"] for span in find_spans(page, "link_open", "image"))
    links = (urlsplit(unquote(url)) for url in urls)
    assert [link.geturl() for link in links if not (link.scheme or is_valid_link(link))] == []


def find_source_file(path):
    """A path from the project's top, from the package's, or from any directory in them."""
    files = [PACKAGE / path, ROOT / path, *(file for file in list_source_files() if file.match(path))]
    return next((file for file in files if file.exists()), None)


@cache
def list_source_files():
    return [file for top in ("src", "benchmarks", "tests", "tools") for file in (ROOT / top).rglob("*.py")]


def is_defined_in(file, name):
    """Whether a file defines `function`, `CONSTANT` or `Class.member`. Nothing is imported."""
    scope = ast.parse(file.read_text(encoding="utf-8"))
    for part in name.split("."):
        nodes = (node for node in ast.walk(scope) if not isinstance(getattr(node, "ctx", None), ast.Load))
        named = (
            node for node in nodes if part in [getattr(node, key, None) for key in ("name", "id", "attr")]
        )
        if (scope := next(named, None)) is None:
            return False
    return True


def is_importable(dotted):
    """Whether `viewtrace.some.module`, or a name in it, exists."""
    path, parts = PACKAGE, dotted.split(".")[1:]
    while parts and (path / parts[0]).is_dir():
        path /= parts.pop(0)
    file = path / (f"{parts.pop(0)}.py" if parts and (path / f"{parts[0]}.py").exists() else "__init__.py")
    return not parts or is_defined_in(file, parts[0])


@each_page
def test_cited_files_and_modules_exist(page):
    code = "\n".join([get_fenced_code(page), *(span.content for span in find_spans(page, "code_inline"))])
    directories = "|".join(
        ["src", "tests", "benchmarks", "tools", "docs", *(path.name for path in PACKAGE.glob("*/"))]
    )
    paths = re.findall(rf"(?<![\w/.*-])(?:(?:{directories})/[\w/.-]*|[\w/]+\.py\b)", code)
    modules = re.findall(r"(?<![\w/.-])viewtrace(?:\.\w+)+", code)
    assert [path for path in paths if not find_source_file(path)] == []
    assert [module for module in modules if not is_importable(module)] == []


@cache
def collect_defined_names():
    """The package's modules, classes, functions, parameters, and class or instance attributes."""
    names = set()
    for file in PACKAGE.rglob("*.py"):
        names |= {file.stem, file.parent.name}
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            match node:
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.arg(arg=name):
                    names.add(name)
                case ast.Attribute(attr=name, ctx=ast.Store()):
                    names.add(name)
                case ast.ClassDef():
                    names.add(node.name)
                    names |= {field.target.id for field in node.body if isinstance(field, ast.AnnAssign)}
    return names


def is_defined(name):
    if name.startswith("viewtrace."):
        return is_importable(name)
    return name in EXTERNAL_NAMES or find_source_file(name) or collect_defined_names() >= set(name.split("."))


def find_undefined_names(code):
    """Check the first name in `code`, if it is `snake_case`, `CamelCase` or `called(`, and its keywords."""
    start = re.match(r"([A-Za-z_][\w.]*)(\(|=|$)", code)
    if not start or not re.search(r"[a-z]_|[a-z][A-Z]|[(=]", start[0]):
        return set()
    return {name for name in (start[1], *re.findall(r"(\w+)=", code)) if not is_defined(name)}


def test_undefined_names_are_detected():
    assert find_undefined_names("partial_fit(images, masks=None)") == set()
    assert find_undefined_names("partial_fit(images, outlines_=None)") == {"outlines_"}
    assert find_undefined_names("ascontiguousarray()") == {"ascontiguousarray"}  # Used, but not defined.


@each_page
def test_cited_names_are_defined(page):
    assert {
        name for span in find_spans(page, "code_inline") for name in find_undefined_names(span.content)
    } == set()


@each_page
def test_cited_options_exist(page):
    """As in `--box X,Y,W,H` or `learn --add-to`. An option of another program must be in an example."""
    others = re.sub(r"(?m)^viewtrace .*", "", join_continued_lines(get_fenced_code(page))) + "".join(
        file.read_text(encoding="utf-8")
        for top in ("benchmarks", "tools")
        for file in ROOT.glob(f"{top}/*.py")
    )
    options = {
        name: {"--help", *(option for each in command.params for option in each.opts + each.secondary_opts)}
        for name, command in COMMANDS.items()
    }
    overall = {option for each in typer.main.get_command(app).params for option in each.opts}
    anywhere = set(re.findall(r"--[\w-]+", others)).union(overall, *options.values())
    for span in find_spans(page, "code_inline"):
        first = span.content.removeprefix("viewtrace ").partition(" ")[0]
        if first in options or first.startswith("--"):
            assert set(re.findall(r"--[\w-]+", span.content)) <= options.get(first, anywhere), span.content
