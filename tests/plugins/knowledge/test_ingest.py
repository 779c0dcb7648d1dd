import io
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pypdf
import pytest
from PIL import Image
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from adk_core import OptionsError, PluginError
from adk_plugins._search.embedder import PROBE
from adk_plugins.knowledge import Knowledge, ingestion, readers
from adk_plugins.knowledge.passages import to_records


def make_pdf(*pages, password=None):
    """Return a PDF with a page for each text. `None` stands for a page that is only a picture."""
    writer = pypdf.PdfWriter()
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    for text in pages:
        if text is None:
            Image.new("L", (8, 8)).save(scan := io.BytesIO(), "PDF")
            writer.append(scan)
            continue
        page = writer.add_blank_page(300, 300)
        fonts = DictionaryObject({NameObject("/F"): font})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        content = ContentStream(None, writer)
        content.set_data(f"BT /F 9 Tf 9 99 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(output := io.BytesIO())
    return output.getvalue()


async def found(knowledge, query):
    return [(passage.source, passage.text) for passage in await knowledge.search(query)]


PAGE = """<?xml version="1.0"?><html><head><meta charset="windows-1252"><title>t</title><script>otter()</script>
<body><nav>otter</nav><h1>Zoo<a class="headerlink" href="#z">#</a></h1><h2>Caf\xe9</h2>
<p>The otter_1 is <a href="a.html">here</a> and <a href="https://example.com/">there</a>."""
FORMATS = {
    "a.txt": ("# no heading\r\notter".encode("utf-16"), "", "# no heading\notter"),
    "a.MD": (b"\xef\xbb\xbf# A\r\n## *B* `c`\r\n```\r\n# otter\r\n```\r\n", ", A > B c", "```\n# otter\n```"),
    "b.md": (b"---\ntitle: T\n---\n# A\n### C\nx\n\nB\n-\nAn otter.", ", A > B", "An otter."),
    "c.md": (b"# A\n## Otter\n## Seal\nx", ", A > Otter", "Otter"),
    "a.html": (PAGE.encode("cp1252"), ", Zoo > Café", "The otter_1 is here and [there](https://example.com/)."),
    "a.pdf": (make_pdf("A seal.", "An otter."), ", page 2", "An otter."),
    "restricted.pdf": (make_pdf("An otter.", password=""), ", page 1", "An otter."),
    "otter.txt": (b"It swims.", "", "It swims."),
}


@pytest.mark.parametrize("name", FORMATS)
async def test_a_passage_carries_its_file_and_its_heading_or_page(db, docs, name):
    data, place, text = FORMATS[name]
    (docs / name).write_bytes(data)
    knowledge = Knowledge(db)
    assert (await knowledge.ingest(docs)).problems == {}
    assert await found(knowledge, "otters") == [(f"docs/{name}{place}", text)]


def test_passages_fit_their_size_and_lose_no_text():
    pieces = ["word ", "End. ", "\n", "\n\n", "x" * 250, "退款。", "é", "\U0001f600" * 40]
    for seed in range(50):
        text = "".join(random.Random(seed).choices(pieces, k=80))
        passages = [each.text.partition("\n")[2] for each in to_records("s", [readers.Section("", text)], 100)]
        assert max(len(passage.encode()) for passage in passages) <= 100
        assert "".join("".join(passages).split()) == "".join(text.split())


BAD = {
    "damaged.pdf": (b"%PDF-1.4 and no more", "cannot be read"),
    "scan.pdf": (make_pdf(None), "only images and no text. It is probably a scan"),
    "partly.pdf": (make_pdf("Text.", None), "no text on page 2"),
    "locked.pdf": (make_pdf("Text.", password="x"), "protected by a password"),
    "latin.txt": (b"one\ncaf\xe9", "is not UTF-8 at line 2"),
    "empty.md": (b"\n", "is empty"),
    "app.html": (b"<script>draw()</script>", "has no text"),
    "deploy.md": (b"-----BEGIN RSA PRIVATE KEY-----\n" + b"A" * 200, "holds a private key"),
}


@pytest.mark.parametrize("name", BAD)
async def test_a_bad_file_is_reported_each_time_and_stops_no_other(db, docs, name, caplog):
    data, problem = BAD[name]
    (docs / name).write_bytes(data)
    knowledge = Knowledge(db)
    for _ in range(2):
        assert problem in (await knowledge.ingest(docs)).problems[f"docs/{name}"]
    assert problem in caplog.text
    assert await found(knowledge, "refund")


async def test_a_pipe_and_a_file_over_the_limit_are_not_opened(db, docs):
    os.mkfifo(docs / "pipe.txt")
    with (docs / "huge.txt").open("wb") as file:
        file.truncate(readers.FILE_BYTES + 1)
    assert (await Knowledge(db).ingest(docs)).problems == {
        "docs/huge.txt": "is over the limit of 64 MiB",
        "docs/pipe.txt": "is not a regular file",
    }


async def test_hidden_files_keys_and_links_are_not_swept_in(db, docs, tmp_path):
    names = [".notes.md", ".git/a.md", "node_modules/a.md", "id_rsa", "a.pem", "api_keys.txt", "../outside/a.md"]
    for name in names:
        (docs / name).parent.mkdir(exist_ok=True)
        (docs / name).write_text("otter")
    (docs / "link.md").symlink_to(tmp_path / "outside" / "a.md")
    (docs / "folder").symlink_to(tmp_path / "outside")
    knowledge = Knowledge(db)
    report = await knowledge.ingest(docs)
    assert await found(knowledge, "otter") == []
    assert sorted(report.skipped) == [f"docs/{n}" for n in ("a.pem", "api_keys.txt", "folder", "id_rsa", "link.md")]


async def test_only_what_changed_is_read_embedded_or_removed(db, docs, monkeypatch):
    embedded, opened, progress = [], [], []

    def embedder(texts):
        embedded.extend(text for text in texts if text != PROBE)
        return [[1.0]] * len(texts)

    for name in ("same", "gone", "moved"):
        (docs / f"{name}.txt").write_text(f"otter {name}")
    monkeypatch.setattr(ingestion, "_CLOCK_TICK_SECONDS", -1)
    await Knowledge(db, embedder=embedder).ingest(docs)
    (docs / "gone.txt").unlink()
    (docs / "sub").mkdir()
    (docs / "moved.txt").rename(docs / "sub" / "moved.txt")
    (docs / "handbook.md").write_text((docs / "handbook.md").read_text().replace("five", "eleven"))
    embedded.clear()
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: opened.append(path.name) or read_bytes(path))
    report = await Knowledge(db, embedder=embedder).ingest(docs, on_progress=lambda *each: progress.append(each))
    assert report.updated == ["docs/handbook.md", "docs/sub/moved.txt"]
    assert report.deleted == ["docs/gone.txt", "docs/moved.txt"]
    assert opened == ["handbook.md", "moved.txt"]
    assert embedded == ["Handbook > Refunds\nRefunds take eleven days."]
    assert progress == [("Reading", 3, 3), ("Embedding", 1, 1)]
    assert await found(Knowledge(db), "five gone") == []


async def test_an_edit_that_keeps_the_size_and_time_is_noticed(db, docs):
    path = docs / "handbook.md"
    await Knowledge(db).ingest(docs)
    before = path.stat()
    path.write_text(path.read_text().replace("five", "nine"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (await Knowledge(db).ingest(docs)).updated == ["docs/handbook.md"]


async def test_a_killed_ingest_goes_on_without_embedding_a_stored_batch_again(db, docs):
    (docs / "handbook.md").write_text("".join(f"# Part {n}\nText.\n" for n in range(100)))
    program = """
import asyncio, os, sys
from adk_plugins.knowledge import Knowledge
def embed(texts):
    if "Part 99\\nText." in texts and sys.argv[3] == "kill":
        os.kill(os.getpid(), 9)
    print(sum(text.startswith("Part") for text in texts), flush=True)
    return [[1]] * len(texts)
asyncio.run(Knowledge(sys.argv[1], embedder=embed).ingest(sys.argv[2]))
"""
    runs = [subprocess.run([sys.executable, "-c", program, db, docs, how], stdout=-1) for how in ("kill", "finish")]
    assert [(run.returncode, sum(map(int, run.stdout.split()))) for run in runs] == [(-9, 64), (0, 36)]


async def test_what_cannot_be_opened_keeps_its_passages(db, docs, monkeypatch):
    def deny(path):
        raise PermissionError(13, "Permission denied")

    knowledge = Knowledge(db)
    await knowledge.ingest(docs)
    for owner, name in ((Path, "read_bytes"), (os, "scandir")):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, deny)
            assert "Permission denied" in str((await knowledge.ingest(docs)).problems)
    shutil.rmtree(docs)
    with pytest.raises(OptionsError, match="do not exist"):
        await knowledge.ingest(docs)
    assert await found(knowledge, "refund")


async def test_two_folders_of_one_name_do_not_replace_each_other(db, docs, tmp_path):
    other = shutil.copytree(docs, tmp_path / "other" / "docs")
    knowledge = Knowledge(db)
    await knowledge.ingest(docs)
    with pytest.raises(OptionsError, match="already stands for"):
        await knowledge.ingest(other)
    assert await knowledge.delete("docs")
    report = await knowledge.ingest(docs, other)
    assert report.updated == [f"{tmp_path.name}/docs/handbook.md", "other/docs/handbook.md"]


async def test_a_path_that_leaves_documents_is_removed_and_added_texts_stay(db, docs, tmp_path):
    (tmp_path / "faq.txt").write_text("Ask the otter.")
    async with Knowledge(db, documents=docs) as knowledge:
        await knowledge.add("https://example.com/zoo", "# Zoo\nAn otter.")
    async with Knowledge(db, documents=[tmp_path / "faq.txt"]) as knowledge:
        sources = sorted(source for source, _ in await found(knowledge, "otter refund"))
    assert sources == ["faq.txt", "https://example.com/zoo, Zoo"]


@pytest.mark.parametrize(
    ("own", "others"),
    [
        (["a/help"], ["a/staff"]),
        (["a/help"], ["a/help", "a/staff"]),
        (["a/help", "a/staff"], ["a/help"]),
        (["a/help"], ["b/help"]),
    ],
)
async def test_an_agent_never_answers_from_the_documents_of_another_that_shares_its_file(db, tmp_path, own, others):
    for folder in ("a/help", "a/staff", "b/help"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.txt").write_text(f"otter {folder}")
    own, others = ([tmp_path / folder for folder in folders] for folders in (own, others))
    async with Knowledge(db, documents=own) as first:
        async with Knowledge(db, documents=own), Knowledge(db, documents=others, name="other"):
            assert len(await found(first, "otter")) == len(own)
        async with Knowledge(db, documents=others) as second:
            assert len(await found(second, "otter")) == len(others)
            with pytest.raises(OptionsError, match="`name` of their own"):
                await first.search("otter")


async def test_a_folder_that_is_briefly_missing_or_unmounted_keeps_its_passages(db, docs, tmp_path, monkeypatch):
    knowledge = Knowledge(db, documents=docs)
    await knowledge.ingest()
    docs.rename(tmp_path / "away")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "exists", lambda path: True)
        assert (await knowledge.ingest()).deleted == []
    docs.mkdir()
    assert "passages were kept" in (await knowledge.ingest()).problems["docs"]
    assert await found(knowledge, "refund")


async def test_deleting_the_last_document_of_a_folder_removes_it(db, docs):
    async with Knowledge(db, documents=docs) as knowledge:
        (docs / "handbook.md").unlink()
        assert (await knowledge.ingest()).deleted == ["docs/handbook.md"]
        assert await found(knowledge, "refund") == []


async def test_a_missing_library_names_the_extra(db, docs, monkeypatch):
    monkeypatch.setitem(sys.modules, "markdown_it", None)
    with pytest.raises(PluginError, match="extra 'knowledge'"):
        await Knowledge(db).ingest(docs)
