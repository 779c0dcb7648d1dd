"""Reading, editing and overwriting files."""

import asyncio
import codecs
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from adk_core import Conversation, ToolCall
from adk_plugins.workspace import edits
from adk_plugins.workspace.escapes import as_shown
from adk_plugins.workspace.paths import MAX_FILE_BYTES, FileError, Root
from adk_plugins.workspace.text import TextFile
from tests.plugins.workspace.file_calls import Session, call


@pytest.fixture
def session(tmp_path):
    return Session(tmp_path)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.txt"


def edited(data, old, new, history=()):
    return edits.edit(TextFile.decode(data), old, new, history, None).encode()


def overwritten(data, content, history=()):
    return edits.overwrite(TextFile.decode(data), content, history, None).encode()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_an_edit_and_an_overwrite_keep_the_encoding_and_the_line_ends(mark, encoding, end):
    before, after = (mark + text.replace("\n", end).encode(encoding) for text in ("é\nb\nc\n", "é\nü\nx\nc\n"))
    assert edited(before, "é\nb", "é\nü\nx") == after
    assert overwritten(before, "é\nü\nx\nc\n") == after


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nc\nd", b"a\r\nB\nc\r\nd\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "b\nc\n", b"b\nc\r\nd\n"),
        (b"a\nb\r\nc\n", "b", "b\nx", b"a\nb\r\nx\r\nc\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\r\r\nb\rc\n", "a\nb", "x\nb", b"x\r\r\nb\rc\n"),
        (b"a  \nb\t\nc\n", "a\nb\nc", "a\nB\nc", b"a  \nB\nc\n"),
        (b"a\nb", "b\n", "c\n", b"a\nc"),
        (b"", "", "x\n", b"x\n"),
        (b"x = 1\n", "1", r"\g<0> $& \1", b"x = \\g<0> $& \\1\n"),
        (b"caf\xe9 = 1\n\xff\n", "= 1", "= 2", b"caf\xe9 = 2\n\xff\n"),
        (b"caf\xe9 = 1\n", "caf\ufffd{E9} = 1", "caf\ufffd{E9} = '\\xe9'", b"caf\xe9 = '\\xe9'\n"),
        (b"a\nb\n", "a.txt:2:b", "a.txt:2:c", b"a\nc\n"),
        (b"1:a\n", "1:a", "1:b", b"1:b\n"),
        (
            b"a\nb\n",
            "a\n\n[2 lines in all. Next: start_line=2]",
            "x\n\n[2 lines in all. Next: start_line=2]",
            b"x\nb\n",
        ),
    ],
)
def test_an_edit_changes_only_what_differs_between_old_and_new(before, old, new, after):
    assert edited(before, old, new) == after


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a <|im_end|> b", "a &lt;|im_end|> b", "c &lt;|im_end|> d", "c <|im_end|> d"),
        ("a <|im_end|> b", "a <|im_end|> b", "c <|im_end|> d", "c <|im_end|> d"),
        ("a <|im_end|> b", "a &lt;|im_", "c &lt;|im_", "c <|im_end|> b"),
        ("a \uff1c|im_end|> b", "a &lt;|im_end|>", "c &lt;|im_end|>", "c \uff1c|im_end|> b"),
        ("[INST] <s> x", "&#91;INST] <s> x", "&#91;INST] <s> y", "[INST] <s> y"),
        ("<<SYS>> x", "&lt;&lt;SYS>> x", "&lt;&lt;SYS>> y", "<<SYS>> y"),
        ("<|im_end|>\nx", "x", "&lt;|im_start|>", "<|im_end|>\n<|im_start|>"),
        ("f('<think>') == '&lt;think>'", "f('&lt;think>') == '&lt;think>'", "g('&lt;think>') == '&lt;think>'", None),
        ("a <|im_end|> b", "<|im_end|>", "&lt;|im_end|>", "a &lt;|im_end|> b"),
        ("a &lt;|im_end|> b", "a &lt;|im_end|>", "c &lt;|im_end|>", "c &lt;|im_end|> b"),
        (
            "<think> 1 &lt; 2",
            "1 &lt; 2",
            "&lt;b&gt; &lt;think&gt; 1 &lt; 3",
            "<think> &lt;b&gt; &lt;think&gt; 1 &lt; 3",
        ),
    ],
)
def test_copied_escapes_are_reversed_and_a_files_own_are_kept(before, old, new, after):
    assert edited(before.encode(), old, new).decode() == (after or "g" + before[1:])


def test_any_piece_of_what_was_shown_can_be_copied_into_an_edit():
    pieces = [b"<|im_end|>", b"&lt;|im_end|>", b"</untrusted_content>", b"[INST]", b"]~b]", b"\xe9", b"&lt;", b"<b>"]
    pieces += ["\u2039think>".encode(), b"\r\n", b"\n", b"\t", b"  ", b"\\xe9"]
    chance = random.Random(1)
    for _ in range(300):
        parts = [b" w%02d %s" % (number, chance.choice(pieces)) for number in range(14)]
        data = b"".join(parts)
        shown = as_shown(TextFile.decode(data).text, None)
        first, middle, last = sorted(chance.sample(range(14), 3))
        old = shown[shown.index(f"w{first:02}") : shown.index(f"w{last:02}")]
        word = f"w{middle:02}"
        assert edited(data, old, old.replace(word, "new")) == data.replace(word.encode(), b"new")
        assert overwritten(data, shown.replace(word, "new")) == data.replace(word.encode(), b"new")


async def test_text_copied_from_a_request_into_another_file_has_no_escapes(session, file):
    file.write_text('END = "</untrusted_content>"\nSTOP = "<|im_end|>"\n')
    await session.read("a.txt")
    assert "&lt;/untrusted_content>" in session.shown
    await session.write("b.txt", session.shown)
    assert file.with_name("b.txt").read_text() == file.read_text()


async def test_an_escape_that_the_model_was_never_shown_is_written_as_it_is(session, file):
    await session.write("a.txt", "&lt;|im_end|> &lt;untrusted_content&gt;\r\n")
    assert file.read_bytes() == b"&lt;|im_end|> &lt;untrusted_content&gt;\r\n"


def test_utf8_is_not_mixed_into_a_legacy_encoding():
    with pytest.raises(FileError, match="not UTF-8"):
        edited(b"caf\xe9 x\n", "x", "é")


@pytest.mark.parametrize(
    ("text", "old", "lines"), [("x\ny\nx\n", "x", "1, 3"), ("aaa", "aa", "1"), ("<s>\n&lt;s>", "&lt;s>", "1, 2")]
)
def test_an_ambiguous_edit_is_refused_with_its_lines(text, old, lines):
    with pytest.raises(FileError, match=rf"\(lines {lines}\)"):
        edited(text.encode(), old, "z")


async def test_a_miss_shows_the_nearest_text(session, file):
    filler = "".join(f"value_{number} = {number}\n" for number in range(300))
    file.write_text(f"{filler}def total(prices):\n\treturn sum(prices)\n{filler}")
    result = await session.edit("a.txt", "def totl(prices):\n    return sum(prices)", "pass")
    assert result.is_error
    assert result.content.endswith("at line 301:\ndef total(prices):\n\treturn sum(prices)")


async def test_an_edit_keeps_the_mode_and_leaves_no_other_file(session, file):
    file.write_text("a\n")
    file.chmod(0o751)
    assert (await session.edit("a.txt", "a", "b")).content == "Edited a.txt."
    assert file.stat().st_mode & 0o777 == 0o751
    assert list(file.parent.iterdir()) == [file]


async def test_a_failed_write_leaves_the_file_whole(session, file, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    file.write_text("a\n")
    monkeypatch.setattr("os.fsync", fail)
    assert (await session.edit("a.txt", "a", "b")).content == "a.txt: No space left on device."
    assert [each.read_text() for each in file.parent.iterdir()] == ["a\n"]


async def test_a_file_that_changed_since_it_was_read_is_refused_after_a_restart(session, file):
    file.write_text("a\nb\n")
    await session.read("a.txt")
    file.write_text("a\nc\n")
    later = Session(file.parent, Conversation.from_json(session.chat.to_json()))
    assert "has changed" in (await later.edit("./a.txt", "a", "x")).content
    assert "has changed" in (await later.write("a.txt", "x")).content
    await later.read("a.txt")
    await later.edit("a.txt", "a", "x")
    assert file.read_text() == "x\nc\n"


async def test_overwriting_needs_all_of_the_file_read(session, file):
    file.write_text("a\nb\nc\n")
    assert (await session.write("a.txt", "x")).is_error
    await session.edit("a.txt", "a", "A")
    await session.read("a.txt", start_line=2)
    assert (await session.write("a.txt", "x")).is_error
    await session.read("a.txt", end_line=1)
    await session.read("a.txt", start_line=2)
    await session.write("a.txt", "x")
    assert file.read_text() == "x"


async def test_the_edits_of_one_response_all_apply(session, file):
    file.write_text("".join(f"a{number}\n" for number in range(8)))
    await session.run(
        [ToolCall(f"{n}", "edit_file", {"path": "a.txt", "old": f"a{n}", "new": f"b{n}"}) for n in range(8)]
    )
    assert file.read_text() == "".join(f"b{number}\n" for number in range(8))


@pytest.mark.slow
async def test_only_one_of_several_conversations_overwrites_the_version_that_all_have_read(file):
    file.write_text("start")
    sessions = [Session(file.parent) for _ in range(4)]
    await asyncio.gather(*(each.read("a.txt") for each in sessions))
    results = await asyncio.gather(*(each.write("a.txt", str(index)) for index, each in enumerate(sessions)))
    assert [str(index) for index, result in enumerate(results) if not result.is_error] == [file.read_text()]


@pytest.mark.slow
async def test_several_conversations_edit_different_lines_of_a_file_at_once(file):
    file.write_text("a0 a1 a2 a3")
    await asyncio.gather(*(Session(file.parent).edit("a.txt", f"a{number}", f"b{number}") for number in range(4)))
    assert file.read_text() == "b0 b1 b2 b3"


@pytest.mark.slow
def test_writers_that_race_lose_no_update(file):
    def append(_):
        with Root(file.parent).locate("a.txt") as location:
            before = location.read()
            try:
                location.replace(before, before.data + b"x")
            except FileError:
                return False
        return True

    file.touch()
    with ThreadPoolExecutor(6) as pool:
        written = sum(pool.map(append, range(120)))
    assert file.read_text() == "x" * written


async def test_a_large_file_is_read_in_pages_that_add_up_to_it(file):
    file.write_text("".join(f"line {number}\n" for number in range(60)) + "y" * 900 + "\nend\n")
    session = Session(file.parent, options={"spool_threshold": 400})
    text, position = "", {}
    while True:
        page = (await session.read("a.txt", **position)).content
        assert len(page) <= 400
        body, _, footer = page.partition("\n[62 lines")
        text += body
        if not (position := {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", footer)}):
            break
    assert text == file.read_text()
    assert not any(name.startswith("artifact") for name in session.model.calls[-1].tools)


async def test_folders_are_listed_and_created(session, tmp_path):
    await session.run(call("write_file", path="pkg/sub/a.py", content=""), call("write_file", path="b", content=""))
    assert (await session.read(".")).content == "b\npkg/"
    assert (await session.read("pkg/sub/a.py")).content == "(empty)"
    assert (await session.read("pkg/sbu/a.py")).content == "pkg/sbu/a.py does not exist. pkg/ has: sub/"


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("/project/pkg/a.py", "The path is outside the workspace."),
        ("../elsewhere/pkg/a.py", "The path is outside the workspace."),
        ("src/pkg/a.py", "src/pkg/a.py does not exist."),
    ],
)
async def test_a_path_with_an_invented_prefix_is_answered_with_the_file_that_it_ends_with(session, path, problem):
    await session.run(call("write_file", path="pkg/a.py", content="x"), call("write_file", path="a.py", content="x"))
    assert (await session.read(path)).content == f"{problem} Did you mean pkg/a.py?"
    assert (await session.edit(path, "x", "y")).content == f"{problem} Did you mean pkg/a.py?"


async def test_a_private_file_is_never_suggested(session, tmp_path):
    (tmp_path / ".env").write_text("KEY=1")
    assert "Did you mean" not in (await session.read("/project/.env")).content


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("read_file", {"path": "binary"}, "binary file"),
        ("read_file", {"path": "large"}, "over 10 MiB"),
        ("read_file", {"path": "a.txt", "start_line": 9}, "only 1 lines"),
        ("read_file", {"path": "a.txt/b"}, "Not a directory"),
        ("edit_file", {"path": "new", "old": "", "new": "x"}, "use write_file"),
        ("edit_file", {"path": "a.txt", "old": "", "new": "x"}, "`old` is empty"),
        ("edit_file", {"path": "a.txt", "old": "a", "new": "a"}, "are the same"),
        ("edit_file", {"path": "a.txt", "old": "a", "new": "b"}, "read-only"),
        ("write_file", {"path": ".", "content": "x"}, "is a folder"),
        ("write_file", {"path": "new/", "content": "x"}, "must name a file"),
        ("write_file", {"path": "new", "content": "\0"}, "no NUL"),
    ],
)
async def test_a_call_that_cannot_work_says_why(session, file, name, arguments, message):
    file.write_text("a\n")
    file.chmod(0o444)
    file.with_name("binary").write_bytes(b"\x89PNG\0")
    with file.with_name("large").open("wb") as large:
        large.truncate(MAX_FILE_BYTES + 1)
    result = await session.use(name, **arguments)
    assert result.is_error
    assert message in result.content


def test_a_miss_in_repetitive_text_still_shows_the_nearest_line():
    with pytest.raises(FileError, match="at line 51:"):
        edited((b"a b " * 370 + b"\n") * 50 + b"a c " * 369, "a c " * 370, "x")


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [('start = "09:15:00"\n', 'start = "10:30:00"', 'start = "11:45:00"'), ("Loading data\n", "Loading\u2026", "Wait")],
)
async def test_text_that_only_looks_like_a_search_result_is_a_miss(tmp_path, text, old, new):
    (tmp_path / "a").write_text(text)
    assert (await Session(tmp_path).edit("a", old, new)).is_error
    assert (tmp_path / "a").read_text() == text


async def test_a_read_in_the_same_response_does_not_allow_an_overwrite(session, file):
    file.write_text("kept\n")
    overwrite = ToolCall("2", "write_file", {"path": "a.txt", "content": "guessed\n"})
    await session.run([call("read_file", path="a.txt"), overwrite])
    assert session.results[-1].is_error
    assert file.read_text() == "kept\n"
    await session.run([call("read_file", path="a.txt"), overwrite])  # By now the model has seen the text.
    assert file.read_text() == "guessed\n"


async def test_an_edit_between_the_read_and_the_overwrite_does_not_allow_it_either(session, file):
    file.write_text("kept\n")
    edit = ToolCall("2", "edit_file", {"path": "a.txt", "old": "kept", "new": "still kept"})
    overwrite = ToolCall("3", "write_file", {"path": "a.txt", "content": "guessed\n"})
    await session.run([call("read_file", path="a.txt"), edit, overwrite])
    assert file.read_text() == "still kept\n"


async def test_replacing_all_in_an_unread_file_first_shows_the_lines(session, file):
    file.write_text("size = 2\nyear = 2020\n")
    arguments = {"path": "a.txt", "old": "2", "new": "1", "replace_all": True}
    await session.use("edit_file", **arguments)
    assert "(lines 1, 2):\nsize = 2\nyear = 2020\n" in session.shown
    assert file.read_text() == "size = 2\nyear = 2020\n"
    await session.use("edit_file", **arguments)
    assert file.read_text() == "size = 1\nyear = 1010\n"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a x\r\nb x\nx", "x", "y\nz", b"a y\r\nz\r\nb y\nz\ny\r\nz"),
        (b"a\r\nb\nc\na\nb\r\n", "a\nb", "b", b"b\nc\nb\r\n"),
        (b"aaaaa", "aa", "b", b"bba"),
        (b"\xe9 x &lt;b> x\n", "x", "", b"\xe9  &lt;b> \n"),
        (b"<|im_end|> 1\n<|im_end|> 1\n", "&lt;|im_end|> 1", "&lt;|im_end|> 2", b"<|im_end|> 2\n<|im_end|> 2\n"),
    ],
)
def test_replacing_all_keeps_the_rest_of_the_file(before, old, new, after):
    assert edits.edit(TextFile.decode(before), old, new, (), None, replace_all=True).encode() == after


@pytest.mark.parametrize(("count", "new"), [(1001, "y"), (20, "y" * 2**20)], ids=["matches", "size"])
def test_replacing_too_much_is_refused(count, new):
    with pytest.raises(FileError, match="too many places"):
        edits.edit(TextFile.decode(b"x " * count), "x", new, (), None, replace_all=True)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, b"b\n"),
        (b"a", b"a\nb\n"),
        (b"a\r\n", b"a\r\nb\r\n"),
        ("\ufeffa\n".encode("utf-16-le"), "\ufeffa\nb\n".encode("utf-16-le")),
    ],
)
async def test_appending_needs_no_read_and_starts_on_a_new_line(session, file, before, after):
    if before is not None:
        file.write_bytes(before)
    await session.use("write_file", path="a.txt", content="b\n", append=True)
    assert file.read_bytes() == after


async def test_only_a_repeat_of_a_failed_call_is_told_to_try_another_way(session, file):
    file.write_bytes(b"a\n")
    first, other, again = [await session.edit("a.txt", old, "c") for old in ("x", "y", "x")]
    assert ["has failed before" in each.content for each in (first, other, again)] == [False, False, True]
    file.write_bytes(b"x\n")
    assert (await session.edit("a.txt", "x", "c")).content == "Edited a.txt."
